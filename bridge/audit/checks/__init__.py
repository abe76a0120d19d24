"""The rules. Each module turns what the analysis knows of a server into findings."""
