"""Windows, joins and expiry: plain layers on transactions and a store's tables.

Start with `expiry.py`, the simplest. `windows/` and `joins.py` both rest on `event_time.py`, and
on `sorter.py` where the order of messages matters.
"""
