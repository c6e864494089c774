"""How an append reaches every replica.

Start with `pipeline.py`, the primary's end, and `follower.py`, a peer's.
"""
