"""Everything that speaks to a legacy server."""
