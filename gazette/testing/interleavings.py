"""Other orders in which the calls of async handlers could have run."""

import random
from collections.abc import Callable
from typing import NamedTuple

from gazette.consumer.handlers.hooks import Venue
from gazette.consumer.handlers.loop import HandlerLoop


class Interleaving(NamedTuple):
    """Under one, `txn.now` stands still while handlers sleep, so that only the order differs."""

    description: str
    one_at_a_time: bool = False
    longest_delay: float = 0.0
    """Each call is put off by a random time up to this, as how long calls take is not known."""


ONE_AT_A_TIME = Interleaving("one at a time", one_at_a_time=True)
OVERLAPPING = [
    Interleaving("as soon as they can"),
    *(Interleaving(f"after delays of up to {n:g} s", False, n) for n in (0.001, 0.1, 10)),
]


def venue_of(interleaving: Interleaving | None, loop: Callable[[], HandlerLoop]) -> Venue:
    if interleaving is None:
        return Venue(loop)
    longest, chance = interleaving.longest_delay, random.Random(interleaving.description)
    stagger = (lambda: chance.uniform(0, longest)) if longest else None
    return Venue(loop, interleaving.one_at_a_time, stagger)
