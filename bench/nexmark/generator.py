"""A seeded stream of events, in the proportions and with the skew of Nexmark's reference."""

import itertools
import random
import string
from collections.abc import Iterator

from bench.nexmark.events import Auction, Bid, Event, Person

START = 1_767_225_600_000  # 2026-01-01, in milliseconds.

_ROUND, _AUCTIONS_IN_A_ROUND = 50, 3  # A round is a person, then auctions, then bids.
_IN_FLIGHT, _ACTIVE_PEOPLE = 100, 1000
_LEAD = 10  # Events may name this many people or auctions that have not appeared yet.
_HOT_FOR = 100  # A hot person or auction gives way after this many new ones.
_FIRST_ID = 1000
_LONGEST_AUCTION = 2 * _IN_FLIGHT * _ROUND // _AUCTIONS_IN_A_ROUND

_STATES = ("AZ", "CA", "ID", "OR", "WA", "WY")
_CATEGORIES = range(10, 15)


def events(count: int, seed: int = 1) -> list[Event]:
    """One for each millisecond, so that no query has a tie in time to break."""
    return list(itertools.islice(_Market(seed), count))


def bids(count: int, seed: int = 1) -> list[Event]:
    """Only the bids, two for each millisecond, cut to about 115 bytes of JSON."""
    found = (event for event in _Market(seed) if isinstance(event, Bid))
    return [
        Bid(START + number // 2, bid.auction, bid.bidder, bid.price, bid.extra[:22])
        for number, bid in zip(range(count), found, strict=False)
    ]


def closing(after: int) -> list[Event]:
    """A minute later, so that every window closes. Their ids are 0, which no other event has."""
    millis = after + 60_000
    return [
        Person(millis, 0, "", "", "", "", "", ""),
        Auction(millis, 0, "", "", 1, 1, millis, 0, 0, ""),
        Bid(millis, 0, 0, 1, ""),
    ]


class _Market:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._letters = "".join(self._random.choices(string.ascii_lowercase, k=1 << 20))
        self._people = self._auctions = 0

    def __iter__(self) -> Iterator[Event]:
        for number in itertools.count():
            place = number % _ROUND
            make = self._auction if place <= _AUCTIONS_IN_A_ROUND else self._bid
            yield (make if place else self._person)(START + number)

    def _person(self, millis: int) -> Person:
        self._people += 1
        name, city = self._text(8, 14), self._text(4, 13)
        email, card = f"{self._text(3, 7)}@example.com", f"{self._between(0, 10**15):016}"
        extra = self._padding(200, 10 + len(name + city + email + card))
        state = self._random.choice(_STATES)
        return Person(millis, _FIRST_ID + self._people - 1, name, email, card, city, state, extra)

    def _auction(self, millis: int) -> Auction:
        self._auctions += 1
        item, description, initial = self._text(3, 20), self._text(3, 100), self._price()
        return Auction(
            millis,
            _FIRST_ID + self._auctions - 1,
            item,
            description,
            initial,
            reserve=initial + self._price(),
            expires=millis + self._between(1, _LONGEST_AUCTION),
            seller=self._pick(self._people, _ACTIVE_PEOPLE, hot_share=0.75),
            category=self._random.choice(_CATEGORIES),
            extra=self._padding(500, 48 + len(item + description)),
        )

    def _bid(self, millis: int) -> Bid:
        auction = self._pick(self._auctions, _IN_FLIGHT, hot_share=0.5)
        bidder = self._pick(self._people, _ACTIVE_PEOPLE, hot_share=0.75, hot_offset=1)
        return Bid(millis, auction, bidder, self._price(), self._padding(100, 32))

    def _pick(self, existing: int, active: int, hot_share: float, hot_offset: int = 0) -> int:
        if self._random.random() < hot_share:
            return _FIRST_ID + (existing - 1) // _HOT_FOR * _HOT_FOR + hot_offset
        return _FIRST_ID + self._between(max(0, existing - active), existing + _LEAD - 1)

    def _price(self) -> int:
        """In cents, and evenly spread on a logarithmic scale from $1 to $1,000,000."""
        return round(10 ** (2 + 6 * self._random.random()))

    def _padding(self, average: int, used: int) -> str:
        """Brings an event to its average size in bytes, of which a number takes eight."""
        return self._text((average - used) * 4 // 5, (average - used) * 6 // 5)

    def _text(self, shortest: int, longest: int) -> str:
        start = self._between(0, len(self._letters) - longest)
        return self._letters[start : start + self._between(shortest, longest)]

    def _between(self, least: int, most: int) -> int:
        return least + int(self._random.random() * (most - least + 1))
