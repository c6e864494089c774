"""What a long Spark stream adds to the checkpoints of the shards that read it."""
