"""The input that every system gets: JSON lines of about 100 bytes, with skewed keys."""

import numpy as np

import gazette
from bench import harness

MESSAGES = 1_000_000
KEYS = 50_000
PRODUCERS = 8


class Event(gazette.Message):
    key: str
    n: int
    page: str


def events(messages: int = MESSAGES, keys: int = KEYS) -> list[Event]:
    """Keys follow Zipf's law with s = 1."""
    weights = 1 / np.arange(1, keys + 1)
    ranks = np.random.default_rng(1).choice(
        keys, harness.scaled(messages), p=weights / weights.sum()
    )
    return [
        Event(f"user-{rank:06}", 1, f"/catalog/item/{rank % 9973:06}") for rank in ranks.tolist()
    ]
