"""Running totals, from Kafka and back to it."""
