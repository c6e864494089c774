"""Runs an application: shards, transactions and queries.

A developer writes against `application.py` and `transaction.py`. `service.py` is one consumer
process. To follow a message, read `replica/replica.py`, `replica/primary.py` and `txn/loop.py`.
"""
