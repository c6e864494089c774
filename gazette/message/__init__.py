"""Topics, UUIDs, the publisher and the read-committed sequencer.

Start with `topic.py` and `publisher.py` for writing. For reading, `rules.py` says which messages
are committed, and `sequencer.py` applies that to a stream of bytes.
"""
