"""State in one JSON file.

Start with `store.py`. `layout.py` is Go's format of the file, and `tables.py` keeps timers and
layers beside it.
"""
