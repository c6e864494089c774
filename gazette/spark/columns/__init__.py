"""Turns frames into Arrow columns, and message types into Spark schemas.

Start with `formats.py`, which picks the decoder for a content type.
"""
