"""The commands of `gazctl shards`, each in the file of its name.

Start with `listing.py`. `logs.py` has both `prune` and `recover`, and `state.py` has `get`,
`scan` and `sql`.
"""
