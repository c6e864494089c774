"""Reads journals from their blob store alone, with no broker.

Start with `client.py`, which stands in for a `JournalClient`, so the readers above it are the same.
`stores.py` finds the journals, and `listing.py` judges one journal's gaps and identity.
"""
