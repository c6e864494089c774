"""The queries as Gazette applications. All are right for events that are out of order.

Those that update their results publish each changed key once for each transaction.
"""

from collections import defaultdict

import gazette
from bench.nexmark.events import LOCAL_CATEGORY, LOCAL_STATES, TOP, Auction, Bid, Event, Person
from bench.nexmark.measured import EVENT_TIME, HOP, WINDOW, Counted, Measured, Txn, millis


class Offer(gazette.Message):
    auction: int
    name: str
    city: str
    state: str


offers = gazette.Topic("offers", Offer)


class LocalItems(Measured):
    """Who is selling in one category, from three states?"""

    name, outputs = "q3", (offers,)

    def consume(self, txn: Txn, event: Event) -> None:
        store = txn.store
        if type(event) is Auction and event.category == LOCAL_CATEGORY:
            if seller := store.get(f"seller/{event.seller}"):
                txn.publish(offers, Offer(event.auction, *seller))
            else:
                waiting = f"waiting/{event.seller}"
                store[waiting] = [*store.get(waiting, []), event.auction]
        elif type(event) is Person and event.state in LOCAL_STATES:
            seller = store[f"seller/{event.person}"] = event.name, event.city, event.state
            for auction in store.pop(f"waiting/{event.person}", []):
                txn.publish(offers, Offer(auction, *seller))


class Lot(gazette.Message):
    opens: int
    expires: int
    category: int
    best: int = 0


class Average(gazette.Message):
    category: int
    average: int


averages = gazette.Topic("averages", Average)


class AveragePrice(Measured):
    """What is the average winning price in each category?"""

    name, outputs = "q4", (averages,)

    def begin(self, txn: Txn) -> None:
        super().begin(txn)
        self.rises: dict[int, list[int]] = defaultdict(lambda: [0, 0])

    def consume(self, txn: Txn, event: Event) -> None:
        store = txn.store
        if type(event) is Bid:
            if (lot := store.get(key := f"lot/{event.auction}", type=Lot)) is None:
                early = f"early/{event.auction}"
                store[early] = [*store.get(early, []), (event.millis, event.price)]
            elif self.outbids(lot, event.millis, event.price):
                store[key] = lot
        elif type(event) is Auction:
            lot = Lot(event.millis, event.expires, event.category)
            for at, price in store.pop(f"early/{event.auction}", []):
                self.outbids(lot, at, price)
            store[f"lot/{event.auction}"] = lot

    def outbids(self, lot: Lot, at: int, price: int) -> bool:
        if price <= lot.best or not lot.opens <= at <= lot.expires:
            return False
        rise = self.rises[lot.category]
        rise[0] += price - lot.best
        rise[1] += not lot.best
        lot.best = price
        return True

    def finalize(self, txn: Txn) -> None:
        for category, (more, newly_sold) in self.rises.items():
            total, sold = txn.store.get(key := f"category/{category}", (0, 0))
            total, sold = txn.store[key] = total + more, sold + newly_sold
            txn.publish(averages, Average(category, total // sold))


class Leader(gazette.Message):
    end_ms: int
    auction: int
    bids: int


leaders = gazette.Topic("leaders", Leader)


def compare(txn: Txn, window: gazette.Window[int]) -> None:
    end = millis(window.end)
    if (rank := [window.value, -window.key]) > txn.store.get(str(end), []):
        txn.store[str(end)] = rank
        txn.publish(leaders, Leader(end, window.key, window.value))


class HotItems(Measured):
    """Which auction had the most bids in each hopping window? A tie goes to the older."""

    name, outputs = "q5", (leaders,)
    counts = gazette.Windows[int](
        "counts",
        size=WINDOW,
        step=HOP,
        key="auction",
        aggregate=gazette.Count(),
        on_close=compare,
        **EVENT_TIME,
    )

    def consume(self, txn: Txn, event: Event) -> None:
        if type(event) is Bid:
            self.counts.add(txn, event)


highest = gazette.Topic("highest", Bid)


class HighestBid(Measured):
    """What was the highest bid in each tumbling window?"""

    name, outputs = "q7", (highest,)
    best = gazette.Windows[list[Bid]](
        "best",
        size=WINDOW,
        key=lambda bid: 0,
        aggregate=gazette.Top(1, by="price"),
        on_close=lambda txn, window: txn.publish(highest, window.value[0]),
        **EVENT_TIME,
    )

    def consume(self, txn: Txn, event: Event) -> None:
        if type(event) is Bid:
            self.best.add(txn, event)


class Activity(gazette.Message):
    name: str = ""
    sells: bool = False


class Newcomer(gazette.Message):
    person: int
    name: str
    start_ms: int


newcomers = gazette.Topic("newcomers", Newcomer)


def note(activity: Activity, event: Event) -> Activity:
    if type(event) is Person:
        activity.name = event.name
    else:
        activity.sells = True
    return activity


def welcome(txn: Txn, window: gazette.Window[Activity]) -> None:
    if window.value.name and window.value.sells:
        txn.publish(newcomers, Newcomer(window.key, window.value.name, millis(window.start)))


class NewSellers(Measured):
    """Who joined and opened an auction in the same tumbling window?"""

    name, outputs = "q8", (newcomers,)
    activity = gazette.Windows(
        "activity",
        size=WINDOW,
        key=lambda event: event.person if type(event) is Person else event.seller,
        value=Activity,
        fold=note,
        on_close=welcome,
        **EVENT_TIME,
    )

    def consume(self, txn: Txn, event: Event) -> None:
        if type(event) is not Bid:
            self.activity.add(txn, event)


visits = gazette.Topic("visits", Counted)


class BidderSessions(Measured):
    """How many bids did each person make in each session?"""

    name, outputs = "q11", (visits,)
    sessions = gazette.Windows[int](
        "sessions",
        gap=WINDOW,
        key="bidder",
        aggregate=gazette.Count(),
        on_close=lambda txn, window: txn.publish(visits, Counted.of(window)),
        **EVENT_TIME,
    )

    def consume(self, txn: Txn, event: Event) -> None:
        if type(event) is Bid:
            self.sessions.add(txn, event)


last_bids = gazette.Topic("last-bids", Bid)


class LastBid(Measured):
    """What is each person's last bid in each auction?"""

    name, outputs = "q18", (last_bids,)

    def begin(self, txn: Txn) -> None:
        super().begin(txn)
        self.latest: dict[str, Bid] = {}

    def consume(self, txn: Txn, event: Event) -> None:
        if type(event) is Bid:
            known = self.latest.get(key := f"{event.auction}/{event.bidder}")
            if known is None or event.millis > known.millis:
                self.latest[key] = event

    def finalize(self, txn: Txn) -> None:
        stored = txn.store.get_many(self.latest, type=Bid)
        for (key, bid), known in zip(self.latest.items(), stored, strict=True):
            if known is None or bid.millis > known.millis:
                txn.store[key] = bid
                txn.publish(last_bids, bid)


class Ranking(gazette.Message):
    top: list[Bid]


rankings = gazette.Topic("rankings", Ranking)


class TopBids(Measured):
    """What are the ten highest bids in each auction? A tie goes to the earlier."""

    name, outputs = "q19", (rankings,)

    def begin(self, txn: Txn) -> None:
        super().begin(txn)
        self.fresh: dict[int, list[Bid]] = defaultdict(list)

    def consume(self, txn: Txn, event: Event) -> None:
        if type(event) is Bid:
            self.fresh[event.auction].append(event)

    def finalize(self, txn: Txn) -> None:
        for auction, bids in self.fresh.items():
            before: list[Bid] = txn.store.get(str(auction), [], type=list[Bid])
            top = sorted(before + bids, key=lambda bid: (-bid.price, bid.millis))[:TOP]
            if top != before:
                txn.store[str(auction)] = top
                txn.publish(rankings, Ranking(top))


APPLICATIONS = (
    LocalItems, AveragePrice, HotItems, HighestBid, NewSellers, BidderSessions, LastBid, TopBids,
)  # fmt: skip
