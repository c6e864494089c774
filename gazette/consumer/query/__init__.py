"""Queries of a shard's committed state.

Start with `definition.py`, the decorator. A query goes from `client.py` through `http.py` and
`router.py` to the primary, where `desk.py` holds it until the shard is between transactions.
"""
