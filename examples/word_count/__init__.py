"""Counts words exactly once: Spark publishes them, consumers count them, Spark checks."""
