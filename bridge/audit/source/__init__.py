"""From a path on disk to one small form that both languages share."""
