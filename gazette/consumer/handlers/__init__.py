"""Async handlers: many messages in flight in one shard, in order for each key.

Start with `dispatcher.py`, which runs on the handlers' loop and decides which call goes next.
`overlap.py` is its counterpart on the shard's thread. The two take turns with the store: the
shard's thread uses it only while no handler runs, and only that thread can start one again.
"""
