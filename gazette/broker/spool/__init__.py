"""A journal's open fragment, and its way to the blob store.

Start with `spool.py`, which has the rules. `files.py` holds the bytes, and `persister.py` uploads.
"""
