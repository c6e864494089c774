"""Messages that could not be handled, set aside so that their shard goes on.

Start with `delivery.py`. `records.py` has the stored form, and `redrive.py` the operator's side.
"""
