"""Serves committed bytes and listings of fragments. Start with `read.py`."""
