"""Runs an application: shards, transactions and queries."""
