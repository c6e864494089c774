"""Finds the message that kills its process, so that it stops one shard and not every consumer.

Start with `suspects.py`, the rules of blame. `guard.py` marks and retries calls on the shard's
thread, and `record.py` hands what is known from one primary to the next. The keeper's part is
`allocator/lookout.py`.
"""
