"""The gazette and gazctl commands.

Start with `gazette.py`, which lists its commands, or with `gazctl/__init__.py`. Each command has a
file of its own, and `common.py` holds what they share.
"""
