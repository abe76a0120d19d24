"""Finds what one call leaves in memory for a later one, and tells it from caches and the like."""
