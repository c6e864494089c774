"""Serves journals: append, replicate, read, and the HTTP gateway."""
