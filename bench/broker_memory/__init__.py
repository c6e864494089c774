"""The memory of a broker with many journals, and during a very large append."""
