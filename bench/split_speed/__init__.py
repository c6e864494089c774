"""What a split gains on one partition, and what each shard pays for the keys of the others."""
