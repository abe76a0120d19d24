"""Sessions by key: who shares one, how many live, and what callers are told when one is lost."""
