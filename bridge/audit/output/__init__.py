"""Presents reports. Each format's module is imported only when it is asked for."""
