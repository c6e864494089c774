"""The part of etcd that we use, as one process on SQLite, for a single machine.

Start with `server.py`. A request goes through `services.py` and `store.py` to `database.py`.
"""
