"""Exactly-once, stateful stream consumers on a Gazette broker."""
