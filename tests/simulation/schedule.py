"""Turns a seed into a scenario.

Each seed enables only a few kinds of fault, and uses each of them often. Were every kind in every
schedule, the conjunctions that need two or three of them at one moment would hardly ever occur.
"""

import random

from tests.simulation.faults import KINDS, Fault
from tests.simulation.scenario import Scenario

# Kinds that show nothing alone. They are drawn more often, and bring one of their companions.
_COMPANIONS = {
    "skew": ("lose_replies", "delay_requests"),  # Readers must tell copies by their clocks.
    "flip_bits": ("kill", "restart", "lose_zone"),  # Only a newcomer reads from the store.
    "add_journal": ("kill", "restart", "depose"),
    "delay_across_move": ("slow", "lose_replies", "kill_at_commit"),
    "stall_then_lose_zone": ("store_outage", "full_disk", "slow"),
}
_WEIGHTS = [4 if kind in _COMPANIONS else 1 for kind in KINDS]


def draw(seed):
    chance = random.Random(f"schedule {seed}")
    kinds = chance.choices(list(KINDS), _WEIGHTS, k=chance.randint(2, 4))
    kinds += [chance.choice(_COMPANIONS[kind]) for kind in kinds if kind in _COMPANIONS]
    window_ms = chance.choice([1500, 3000, 8000])
    faults = [
        Fault(
            kind,
            chance.choice(KINDS[kind]),
            start_ms=chance.randrange(0, window_ms, 50),
            length_ms=chance.randrange(0, 7000, 100),
        )
        for kind in dict.fromkeys(kinds)
        for _ in range(chance.randint(1, 4))
    ]
    return Scenario(seed, chance.choice([2, 3]), sorted(faults, key=lambda fault: fault.start_ms))
