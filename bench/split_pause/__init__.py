"""How long a split pauses the keys of a shard, by the size of its state."""
