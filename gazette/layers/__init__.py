"""Windows, joins and expiry: plain layers on transactions and a store's tables.

Start with `expiry.py`, the simplest. `windows.py` and `joins.py` both rest on `event_time.py`.
"""
