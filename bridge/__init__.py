"""A translating proxy: MCP 2026-07-28 in front, unmigrated servers behind."""
