"""MCP 2026-07-28 without I/O: what a request must hold, and how results differ between the eras."""
