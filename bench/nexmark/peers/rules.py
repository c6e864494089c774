"""Steps on one key's state, for the peers whose joins and rankings are Python functions.

A step takes the state, which is None at first, and an item. It returns the new state, or None to
keep the old, and its outputs. States are plain lists, which every peer can store.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bench.nexmark.events import LOCAL_CATEGORY, LOCAL_STATES, TOP, Auction, Bid, Person

Stepped = tuple[Any, Sequence[Any]]
_NOTHING: Stepped = None, ()


@dataclass(frozen=True)
class Rule:
    key: Callable[[Any], str]
    step: Callable[[Any, Any], Stepped]
    updates: bool = False
    """Whether each output replaces the key's earlier ones."""


def is_bid(event: Any) -> bool:
    return type(event) is Bid


def is_not_bid(event: Any) -> bool:
    return type(event) is not Bid


def is_not_person(event: Any) -> bool:
    return type(event) is not Person


def is_local(event: Any) -> bool:
    if type(event) is Auction:
        return event.category == LOCAL_CATEGORY
    return type(event) is Person and event.state in LOCAL_STATES


def seller_of(event: Any) -> str:
    return str(event.person if type(event) is Person else event.seller)


def auction_of(event: Any) -> str:
    return str(event.auction)


def row_of(bid: Bid) -> list[Any]:
    return [bid.auction, bid.bidder, bid.price, bid.millis, bid.extra]


def higher(best: list[Any] | None, bid: Bid) -> list[Any]:
    """A fold for q7."""
    if best is None or (bid.price, -bid.millis) > (best[2], -best[3]):
        return row_of(bid)
    return best


def noted(activity: list[Any] | None, event: Any) -> list[Any]:
    """A fold for q8: a new person's name, and whether they sell."""
    name, sells = activity or ("", False)
    return [event.name, sells] if type(event) is Person else [name, True]


def _offer(state: Any, event: Any) -> Stepped:
    seller, waiting = state or (None, [])
    if type(event) is Person:
        seller = [event.name, event.city, event.state]
        return [seller, []], [[auction, *seller] for auction in waiting]
    if seller:
        return None, [[event.auction, *seller]]
    return [None, [*waiting, event.auction]], ()


def _outbid(state: Any, event: Any) -> Stepped:
    """Outputs the category, how much the best price rose, and whether it is the first."""
    lot, best, early = state or (None, 0, [])
    if type(event) is Auction:
        best = max((price for at, price in early if event.millis <= at <= event.expires), default=0)
        lot = [event.millis, event.expires, event.category]
        return [lot, best, []], [[event.category, best, True]] if best else ()
    if lot is None:
        return [None, 0, [*early, [event.millis, event.price]]], ()
    if event.price > best and lot[0] <= event.millis <= lot[1]:
        return [lot, event.price, []], [[lot[2], event.price - best, not best]]
    return _NOTHING


def _average(state: Any, rise: list[Any]) -> Stepped:
    total, sold = state or (0, 0)
    total, sold = total + rise[1], sold + rise[2]
    return [total, sold], [[rise[0], total // sold]]


def _lead(state: Any, counted: list[int]) -> Stepped:
    auction, bids, _, end = counted
    if state is None or [bids, -auction] > state:
        return [bids, -auction], [[end, auction, bids]]
    return _NOTHING


def _keep_last(state: Any, bid: Bid) -> Stepped:
    if state is None or bid.millis > state[3]:
        return (row := row_of(bid)), [row]
    return _NOTHING


def _keep_top(top: Any, bid: Bid) -> Stepped:
    if top and len(top) == TOP and (bid.price, -bid.millis) < (top[-1][2], -top[-1][3]):
        return _NOTHING
    top = sorted([*(top or ()), row_of(bid)], key=lambda row: (-row[2], row[3]))[:TOP]
    return top, [{"top": top}]


LEADER = Rule(lambda counted: str(counted[3]), _lead, updates=True)
"""What follows the hopping count in q5."""

# For each query that has no window: which events it takes, and its rules in order.
UNWINDOWED: dict[str, tuple[Callable[[Any], bool], list[Rule]]] = {
    "q3": (is_local, [Rule(seller_of, _offer)]),
    "q4": (
        is_not_person,
        [Rule(auction_of, _outbid), Rule(lambda rise: str(rise[0]), _average, updates=True)],
    ),
    "q18": (is_bid, [Rule(lambda bid: f"{bid.auction}/{bid.bidder}", _keep_last, updates=True)]),
    "q19": (is_bid, [Rule(auction_of, _keep_top, updates=True)]),
}
