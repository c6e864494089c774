"""The memory of one process that runs 100 shards."""
