"""A PostgreSQL table's rows, and then its changes, as messages.

Start with `reader.py`, which decides what to read next. The rules that keep the result exact are in
`follower.py` and `mirror.py`, which talk to no server.
"""
