"""The side that callers see: stdio and HTTP, for clients of both eras."""
