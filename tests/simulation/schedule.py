"""Turns a seed into a scenario.

Each seed enables only a few kinds of fault, and uses each of them often. Were every kind in every
schedule, the conjunctions that need two or three of them at one moment would hardly ever occur.
"""

import random

from tests.simulation.cluster import BROKERS
from tests.simulation.faults import KINDS, Fault
from tests.simulation.outages import FATES
from tests.simulation.readers import RAW
from tests.simulation.scenario import Scenario
from tests.simulation.splits import STEPS
from tests.simulation.workload import FENCED, LOGS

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


_BESIDE_POWER_CUTS = ("kill", "cut_one", "restart", "depose", "pause", "slow", "cut_from_zone")
_BESIDE_POWER_CUTS += ("stall_then_lose_zone", "store_outage", "store_outage", "suspend")
_BESIDE_POWER_CUTS += ("fail_sync",)


def draw_outages(seed):
    """A series of total outages, each after faults that leave the replicas uneven."""
    chance = random.Random(f"outages {seed}")
    has_disks, has_consumers = seed % 7 != 0, seed % 10 == 0
    kinds, beside, fates = ["stop_everything", "etcd_outage"], ["restart", "slow", "suspend"], []
    if has_disks:
        kinds += 8 * ["power_cut"] + ["lose_journal"]
        beside = chance.sample(_BESIDE_POWER_CUTS, 3)
        fates = chance.sample([*FATES, "lose_disk", "late_disk", "late_disk"], 3)

    def fault(kind, hosts, latest_ms, longest_ms):
        start_ms, length_ms = (
            chance.randrange(0, latest_ms, 50),
            chance.randrange(0, longest_ms, 100),
        )
        return Fault(kind, chance.choice(hosts), start_ms, length_ms)

    faults, everyone = [], ("all", "all", "brokers")
    for kind in chance.choices(kinds, k=3 if has_consumers else 5):
        if kind == "power_cut":
            faults += [fault(each, BROKERS, 100, 5000) for each in chance.choices(fates, k=3)]
        for each in chance.choices(beside, k=chance.randint(0, 2) * (kind != "lose_journal")):
            journals = [RAW, LOGS[0] if has_consumers else FENCED]
            faults.append(fault(each, journals if each == "suspend" else BROKERS, 500, 6000))
        faults.append(fault(kind, everyone, 2000, 1000))
        while has_disks and kind != "lose_journal" and chance.random() < 0.35:
            faults.append(fault("cut_in_recovery", everyone, 2000, 1000))
    return Scenario(seed, chance.choice([2, 3]), faults, "", True, has_disks, has_consumers)


def draw_splits(seed):
    """Another schedule, with splits just before its faults begin or end, and strikes in them."""
    chance = random.Random(f"splits {seed}")

    def split(start_ms):
        return Fault("split", chance.choice(["first", "first", "second"]), max(0, start_ms), 4000)

    if seed % 10 == 0:  # Outages follow one another, so each split comes just before one.
        scenario, faults = draw_outages(seed), []
        for fault in scenario.faults:
            if fault.kind in ("power_cut", "stop_everything", "etcd_outage"):
                faults += [split(0), fault._replace(start_ms=chance.randrange(0, 300, 10))]
            else:
                faults.append(fault)
        return scenario._replace(faults=faults)
    scenario = draw(seed)
    kind = list(KINDS)[(seed - seed // 10) % len(KINDS)]  # So that a few seeds have them all.
    faults = [*scenario.faults, Fault(kind, chance.choice(KINDS[kind]), 1000, 2000)]
    moments = [at for each in faults for at in (each.start_ms, each.start_ms + each.length_ms)]
    faults += [
        split(at - chance.randrange(0, 300, 10)) for at in (1100, *chance.choices(moments, k=5))
    ]
    faults += [
        Fault("strike_in_split", step, 0, 0) for step in chance.choices(list(STEPS), k=seed % 3)
    ]
    return scenario._replace(faults=sorted(faults, key=lambda fault: fault.start_ms))
