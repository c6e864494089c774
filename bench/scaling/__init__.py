"""How time and memory grow with ten times the messages, keys or shards."""
