"""The RocksDB store, and the capture of its files into a recovery log.

Start with `store.py`. `family.py` is the mapping that applications use, and `capture.py` records
the database's files while RocksDB works in them.
"""
