"""Tables of a topic's committed messages: a folder of Parquet, or a table of a catalog.

Both take their rows from the batches of Gazette's stream, as `feed.py` sets it up. For a folder,
Spark keeps the stream's offset (`parquet.py`). A catalog's table keeps it itself, in the commit
that adds the rows: start with `syncing.py`.
"""
