"""Serves journals: append, replicate, read, and the HTTP gateway.

`service.py` puts a broker together, and `replica.py` is its copy of one journal. To follow a write,
read `append/append.py` and `replication/pipeline.py`; to follow a read, `reading/read.py`.
"""
