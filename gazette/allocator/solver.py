"""Decides which members should hold each item, as a flow of least cost. Slow to import.

Replicas flow from each item, through its zones, to members. As many flow as the limits allow.
Each goal after that is a cost that outweighs all the weaker ones together:

1. When capacity is short, serve earlier items.
2. Leave at least one replica outside any one zone.
3. Keep each member within its fair share, and spread any excess evenly.
4. Keep replicas where they are.
5. Spread new replicas evenly over zones, then give them to members under their share.
"""

from itertools import chain

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gazette.allocator.flow import SINK, SOURCE, Ints, Network
from gazette.allocator.problem import Placement, Problem

_MOST_OF_SHARE, _ALL_OF_SHARE, _UNEVEN_ZONE, _MOVE = 1, 2, 3, 6
# Multiples of its fair share past each of which a member's next replica costs more.
_OVERLOADS = (1.1, 1.25, 1.5, 2, 3, 5)
_MIXING_ROUNDS = 3


def solve(problem: Problem) -> Placement:
    usable = np.flatnonzero(problem.limits)
    if not len(usable) or not any(problem.replication):
        return [[] for _ in problem.replication]
    item_count = len(problem.replication)
    wanted = np.minimum(problem.replication, len(usable))
    limits = np.array(problem.limits)[usable]
    zone_names, zone_of = np.unique(np.array(problem.zones)[usable], return_inverse=True)
    held = np.zeros((item_count, len(problem.limits)), bool)
    holdings = np.repeat(np.arange(item_count), [len(members) for members in problem.current])
    held[holdings, np.fromiter(chain.from_iterable(problem.current), np.int64)] = True

    # A chain of moves passes each member at most once, which bounds what weaker goals can gain.
    chain_length = len(usable) + 2
    overload = 2 * _MOVE * chain_length
    crowded_zone = overload * (len(_OVERLOADS) + 3)
    out_of_turn = 2 * crowded_zone * chain_length

    network = Network()
    # The flow fills members in node order. Shuffled, neighbours such as the partitions of one
    # topic do not all land on the same members.
    random = np.random.default_rng(0)
    items = random.permutation(network.add_nodes(item_count))
    in_zone = network.add_nodes(item_count * len(zone_names)).reshape(item_count, -1)
    members = network.add_nodes(len(usable))

    in_turn = np.clip(limits.sum() - (wanted.cumsum() - wanted), 0, wanted)
    _add_steps(network, SOURCE, items, [(in_turn, 0), (wanted, out_of_turn)])

    spread = np.maximum(wanted - 1, 1) if len(zone_names) > 1 else wanted
    even = np.minimum(-(-wanted // len(zone_names)), spread)
    zone_steps = [(even, 0), (spread, _UNEVEN_ZONE), (wanted, crowded_zone)]
    zone_sizes = np.bincount(zone_of)
    zone_steps = [(np.minimum(upto[:, None], zone_sizes), cost) for upto, cost in zone_steps]
    _add_steps(network, items[:, None], in_zone, zone_steps)

    choices = network.add_arcs(in_zone[:, zone_of], members, 1, _MOVE * ~held[:, usable])

    share_floor, remainder = np.divmod(limits * wanted.sum(), limits.sum())
    share = share_floor + (remainder > 0)
    load_steps = [(share_floor * 3 // 4, 0), (share_floor, _MOST_OF_SHARE), (share, _ALL_OF_SHARE)]
    for step, multiple in enumerate((*_OVERLOADS, item_count), 1):
        load_steps.append((np.ceil(share * multiple).astype(np.int64), step * overload))
    most = np.minimum(limits, item_count)
    _add_steps(network, members, SINK, [(np.minimum(n, most), cost) for n, cost in load_steps])

    chosen = network.solve()[choices].reshape(item_count, -1) > 0
    _mix(chosen, held[:, usable], zone_of, random)
    holders = usable[np.nonzero(chosen)[1]].tolist()
    ends = chosen.sum(axis=1).cumsum().tolist()
    return [holders[begin:end] for begin, end in zip([0, *ends], ends, strict=False)]


def _mix(
    chosen: NDArray[np.bool_], held: NDArray[np.bool_], zone_of: Ints, random: np.random.Generator
) -> None:
    """Trade members between new replicas in the same zone, which changes no cost.

    The flow groups the same few members again and again. Mixed, a lost member's primaries pass
    to many others, and its replicas can move straight to wherever there is room.
    """
    for _ in range(_MIXING_ROUNDS):
        items, members = np.nonzero(chosen & ~held)
        order = np.lexsort((random.random(len(items)), zone_of[members]))
        pairs = order[: len(order) // 2 * 2].reshape(-1, 2)
        item, old = items[pairs], members[pairs]
        new = old[:, ::-1]
        cell = item * len(zone_of) + new
        free = ~chosen[item, new] & (np.bincount(cell.ravel())[cell] == 1)
        allowed = free.all(axis=1) & (zone_of[old[:, 0]] == zone_of[old[:, 1]])
        chosen[item[allowed], old[allowed]] = False
        chosen[item[allowed], new[allowed]] = True


def _add_steps(
    network: Network, tail: ArrayLike, head: ArrayLike, steps: list[tuple[Ints, int]]
) -> None:
    """Arcs of rising cost: each step is (the total up to which it reaches, its cost a unit)."""
    reached = np.zeros_like(steps[0][0])
    for upto, cost in steps:
        if (upto > reached).any():
            network.add_arcs(tail, head, upto - reached, cost)
        reached = upto
