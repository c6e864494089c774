"""State in a remote database.

Start with `store.py`. `session.py` is its connection, and `dialects.py` has what differs between
databases.
"""
