"""Assigns journals to brokers and shards to consumers."""
