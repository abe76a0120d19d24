- id: mcp-bridge-audit
  name: MCP 2026-07-28 audit
  description: Find what breaks under MCP 2026-07-28 in a server's source.
  entry: mcp-bridge audit
  language: python
  # State crosses files, so the whole server is read whichever file changed.
  pass_filenames: false
  types_or: [python, javascript, jsx, ts, tsx, toml, json]
