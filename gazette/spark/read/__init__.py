"""Batch and streaming reads of committed messages.

Start with `reader.py`. The driver finds `ranges.py` and cuts them with `planning.py`; tasks fetch
with `scan.py`, and keep what `committed.py` lets through.
"""
