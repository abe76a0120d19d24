"""Finds what a server's source still needs from sessions, without importing or running it."""
