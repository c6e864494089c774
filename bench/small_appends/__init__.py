"""Appends of 100 bytes, each awaited, 64 at once."""
