"""Fragment names, codecs, the index, and blob stores.

Start with `stores.py`, which lists, writes and reads fragments. `blobs.py` says what a blob store
must do, and `folder.py` and `clouds/` do it. `index.py` finds the fragment that holds an offset.
"""
