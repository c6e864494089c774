"""Kafka in and out, through confluent-kafka. Start at `source.py` or `sink.py`.

Those two import the library only once they are used, so that its absence can be explained.
"""
