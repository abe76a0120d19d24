"""Evidence for a migration: what a server speaks, what is really used, and whether its successor matches."""

# What `probe` and `compare` call themselves, so that `report` does not take them for users.
CLIENT_NAME = "mcp-bridge-probe"
