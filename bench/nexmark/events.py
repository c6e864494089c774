"""The auction's events and the queries' constants. Peers import this, so it needs only msgspec."""

from typing import ClassVar

import msgspec

# In milliseconds. A session's gap is also SIZE.
SIZE, STEP, GRACE = 10_000, 2_000, 4_000

LOCAL_STATES, LOCAL_CATEGORY = ("OR", "ID", "CA"), 10
TOP = 10


class _Event(msgspec.Struct, tag_field="kind", tag=str.lower, gc=False):
    millis: int  # Since 1970.


class Person(_Event):
    kind: ClassVar[str] = "person"
    person: int
    name: str
    email: str
    card: str
    city: str
    state: str
    extra: str


class Auction(_Event):
    kind: ClassVar[str] = "auction"
    auction: int
    item: str
    description: str
    initial: int
    reserve: int
    expires: int
    seller: int
    category: int
    extra: str


class Bid(_Event):
    kind: ClassVar[str] = "bid"
    auction: int
    bidder: int
    price: int
    extra: str


Event = Person | Auction | Bid
