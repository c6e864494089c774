"""Turns a seed into episodes of overlapping faults, all of which the promises cover.

Within an episode, brokers die or lose their lease in one zone only, and one etcd node at most is
lost. Between episodes the cluster becomes whole again.
"""

import random
from dataclasses import dataclass

from tests.chaos.apps import STAGES, Tally
from tests.chaos.cluster import BROKERS, CONSUMERS, ETCD_NODES, EXPOSED, JOURNALS, STORE

EPISODES_PER_MINUTE = 6
FAULTS_PER_EPISODE = 8
# Each of the first episodes has a split as well. Shards are never joined, so more would pile up.
MOST_SPLITS = 12
_ENDS_A_MEMBER = (
    *("kill", "crash-before-ack", "lose-machine", "lose-zone"),
    *("freeze", "depose", "refuse", "restart"),
    *("stall-then-lose-zone", "delay-across-move", "add-source"),
)
KINDS = (
    *_ENDS_A_MEMBER,
    *("lose-etcd-leader", "lose-store", "cut", "one-way", "drop-replies", "full-disk", "skew"),
    *("flip-bits", "crash-handler", "add-journal"),
)
_ONCE_AN_EPISODE = (
    *("restart", "lose-etcd-leader", "lose-store"),
    *("flip-bits", "crash-handler", "add-journal"),
)
_NEED_NO_MENDING = (
    *("kill", "crash-before-ack", "lose-machine", "lose-zone"),
    *("freeze", "depose", "lose-etcd-leader", "skew"),
    *("stall-then-lose-zone", "delay-across-move", "add-journal"),
)
_SKEWS = (5, 90, 3600, 2 * 86400, 2 * 86400, 400 * 86400)


@dataclass(frozen=True)
class Fault:
    """A name like `events/part-000#0` stands for whoever then holds that slot of the item."""

    kind: str
    names: tuple = ()
    others: tuple = ()  # A link's far end, the zone lost after a stall, or a key to split at.
    start: float = 0.0
    seconds: float = 1.0
    amount: float = 0.0
    awaits_successor: bool = False  # Whether the seconds count only once others do its work.

    def __str__(self):
        words = [self.kind, ",".join(self.names), self.others and f"/ {','.join(self.others)}"]
        words += [self.amount and f"by {self.amount:+g} s", f"for {self.seconds:.1f} s"]
        return f"+{self.start:.1f} s {' '.join(filter(None, words))}"


@dataclass(frozen=True)
class Episode:
    faults: tuple
    outlasted: bool = False  # Whether the faults stay until the cluster works in spite of them.


def replication_of(seed):
    return 2 + seed % 2


def plan(seed, minutes, lease):
    """A longer plan begins with the shorter one."""
    chance, deck, kinds = random.Random(seed), [], KINDS
    episodes, splits = [], random.Random(f"splits {seed}")
    for number in range(max(1, round(minutes * EPISODES_PER_MINUTE))):
        draft = _Draft(chance, lease, replication_of(seed), outlasted=number % 3 == 1)
        while len(draft.faults) < FAULTS_PER_EPISODE:
            # Dealt from a deck, so that a minute holds every kind.
            if kind := next((kind for kind in deck if draft.add(kind)), None):
                deck.remove(kind)
            else:
                deck += chance.sample(kinds, len(kinds))
                kinds = [kind for kind in kinds if kind != "add-source"]  # There is only one.
        if number < MOST_SPLITS:
            stage, keys = splits.choice(list(STAGES.items()))
            start = round(splits.uniform(0, 1.2), 1)
            draft.faults.append(Fault("split", (stage.name,), (splits.choice(keys),), start, 0))
        episodes.append(
            Episode(tuple(sorted(draft.faults, key=lambda f: f.start)), draft.outlasted)
        )
    return episodes


class _Draft:
    def __init__(self, chance, lease, replication, outlasted):
        self.faults, self.outlasted = [], outlasted
        self._chance, self._lease = chance, lease
        zone = chance.choice(sorted(set(BROKERS.values())))
        self._zone = [name for name in BROKERS if BROKERS[name] == zone]
        self._mortal = [*self._zone, *CONSUMERS]  # Those that may still be ended.
        # What must be left if the cluster is to work during the faults.
        self._spare_brokers = len(BROKERS) - replication if outlasted else len(BROKERS)

    def add(self, kind):
        """Whether a fault of this kind fitted in."""
        if self.outlasted and kind not in _NEED_NO_MENDING:
            return False
        if kind in _ONCE_AN_EPISODE and any(fault.kind == kind for fault in self.faults):
            return False
        chance, others, amount = self._chance, (), 0
        seconds = chance.uniform(0.5, self._lease + 1.5)
        if kind in _ENDS_A_MEMBER:
            if not (names := self._take_victims(kind)):
                return False
            if kind in ("freeze", "depose"):
                seconds = self._lease + chance.uniform(0.8, 2)
            elif kind == "stall-then-lose-zone":
                names, others = [chance.choice([b for b in BROKERS if b not in names])], names
        elif kind in ("cut", "one-way", "drop-replies"):
            names, others = self._link()
        elif kind in ("full-disk", "skew"):
            names = (self._anyone(BROKERS),)
            amount = chance.choice([-1, 1]) * chance.choice(_SKEWS) * (kind == "skew")
        elif kind == "flip-bits":
            names = sorted({*EXPOSED, *chance.sample(JOURNALS, 4)})
        elif kind == "crash-handler":
            names = (chance.choice(list(STAGES)).name,)
        elif kind == "add-journal":
            names = (f"feeds/{chance.choice('az')}{chance.getrandbits(32):08x}",)
        else:
            names = (STORE,) if kind == "lose-store" else ()
        start = round(chance.uniform(0, 1.5), 1)
        self.faults.append(Fault(kind, tuple(names), tuple(others), start, seconds, amount))
        return True

    def _take_victims(self, kind):
        chance = self._chance
        brokers = [name for name in self._zone if name in self._mortal][: self._spare_brokers]
        if kind in ("lose-zone", "stall-then-lose-zone"):
            names = brokers if brokers == self._zone else []
        elif kind == "delay-across-move":
            names = [self._anyone(brokers, ())]
        elif kind == "add-source":
            names = [name for name in CONSUMERS if CONSUMERS[name] is Tally]
            if not set(names) <= set(self._mortal):
                return []
        elif kind == "restart":
            stage = chance.choice(list(CONSUMERS.values()))
            names = [name for name in CONSUMERS if CONSUMERS[name] is stage]
            if brokers == self._zone and not self._cuts_etcd and chance.random() < 0.6:
                names = chance.sample(list(BROKERS), len(BROKERS))
            elif not set(names) <= set(self._mortal):
                return []
        else:
            brokers = () if kind == "crash-before-ack" else brokers
            names = [self._anyone(brokers, filter(self._can_be_spared, CONSUMERS))]
        names = [name for name in names if name]
        self._mortal = [name for name in self._mortal if name not in names]
        self._spare_brokers -= sum(name in BROKERS for name in names)
        return names

    def _can_be_spared(self, consumer):
        peers = [name for name in self._mortal if CONSUMERS.get(name) is CONSUMERS[consumer]]
        return consumer in peers and len(peers) > self.outlasted

    def _anyone(self, brokers, consumers=CONSUMERS):
        groups = [group for group in (list(brokers), list(consumers)) if group]
        return self._chance.choice(self._chance.choice(groups)) if groups else None

    @property
    def _cuts_etcd(self):
        return any(set(f.names + f.others) & set(ETCD_NODES) for f in self.faults)

    def _link(self):
        chance = self._chance
        one = self._anyone(BROKERS)
        peers = [name for name in BROKERS if name != one]
        choices = [
            peers,
            [chance.choice(peers)],
            [*CONSUMERS, "client"] if one in BROKERS else peers,
        ]
        if one in BROKERS:
            choices.append([STORE])
        is_rolling = self._spare_brokers <= 0
        if one in CONSUMERS or (one in self._zone and not is_rolling):
            choices += [list(ETCD_NODES), [*ETCD_NODES, *peers]]
        ends = [[one], chance.choice(choices)]
        chance.shuffle(ends)
        return ends
