"""Runs an application over history, outside its consumers.

Start with `run.py`. `claims.py` keeps consumers and backfills off each other's shards.
"""
