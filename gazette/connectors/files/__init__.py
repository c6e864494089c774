"""`FileSource`. `source.py` says what is read when, and `records.py` reads one file."""
