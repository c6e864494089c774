"""Topics, UUIDs, the publisher and the read-committed sequencer.

Start with `topic.py` and `publisher.py` for writing, and with `sequencing/` for reading.
"""
