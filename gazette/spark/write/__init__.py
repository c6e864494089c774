"""Exactly-once writes from Spark.

Start with `writer.py`. Tasks append pending rows through `sink.py`, and the driver commits them
with one record in `commits.py`.
"""
