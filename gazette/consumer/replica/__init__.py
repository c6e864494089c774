"""A shard's life in one process: it stands by, recovers, and serves as the primary.

Start with `replica.py`. It follows the log with `standby.py`, and then runs `primary.py`, which
runs the loop in `txn/loop.py`. `monitor.py` only looks on, and reports.
"""
