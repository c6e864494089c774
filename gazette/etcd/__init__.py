"""etcd access, the mirrored keyspace, and the embedded server.

Start with `client.py`. `mirror.py` keeps a local copy of a prefix, from which brokers and consumers
read. `embedded/` is the server that `gazette dev` runs.
"""
