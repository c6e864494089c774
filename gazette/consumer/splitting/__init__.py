"""Splits a running shard in two. docs/contributing/splits.md has the protocol.

`admission.py` takes a request, and `requests.py` keeps it in etcd. `parent.py` has the steps of the
shard's primary, `warming.py` the copies of its files, and `decision.py` the one transaction.
"""
