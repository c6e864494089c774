"""Bytes that a shard needs and that are gone: it fails, until an operator accepts the loss.

Start with `record.py`, the gaps that a shard may pass. `acceptance.py` adds to them, and says what
that costs. Input and the recovery log show their gaps when they are read; `outputs.py` looks for
those of the journals that a shard only writes.
"""
