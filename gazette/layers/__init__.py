"""Windows, joins and expiry: plain layers on transactions and a store's tables.

Start with `expiry.py`, the simplest. `windows/` and `joins/` take messages in through
`event_time.py` and keep their watermarks in `event_work.py`. `sorter.py` puts messages in order.
"""
