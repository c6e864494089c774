"""Kafka into a topic beside a bare consumer, and Kafka to Kafka beside Quix Streams."""
