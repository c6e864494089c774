"""Kills the primary of a large and of a small SQLite shard. Go's consumer has no counterpart."""

from bench import harness
from bench.losses import Loss
from bench.take_over.run import BLOCKS_IN_1_GB, outages, record_by_size


def main(repeats: int) -> None:
    large = outages("SQLite", harness.scaled(BLOCKS_IN_1_GB), [Loss.KILLED] * repeats)
    record_by_size("SQLite", large, repeats)
