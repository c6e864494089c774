"""Framings, UUIDs, topics, the publisher and the read-committed sequencer."""
