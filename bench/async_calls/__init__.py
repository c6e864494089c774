"""Handlers that wait for another service, and what being async costs one that does not."""
