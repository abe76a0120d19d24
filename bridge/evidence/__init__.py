"""Evidence for a migration: what a server speaks, what is really used, and whether its successor matches."""
