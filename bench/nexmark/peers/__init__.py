"""The queries for each peer. Each is a program for that peer's own environment; see `serving`."""
