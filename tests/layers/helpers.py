"""Applications around one layer, and naive models of what they must give."""

import enum
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from unittest.mock import patch
from uuid import UUID

from hypothesis import strategies as st

import gazette
from gazette.consumer.txn.processor import Processor
from gazette.store import JSONFileStore

SECOND = timedelta(seconds=1)


class Event(gazette.Message, frozen=True):
    key: str
    at: int
    id: int = 0


class Closed(gazette.Message, frozen=True, order=True):
    key: str
    start: int
    end: int
    ids: tuple[int, ...]
    idle: bool = False


class Pair(gazette.Message, frozen=True, order=True):
    left: int | None
    right: int | None


class Colour(enum.Enum):
    RED = "red"


KEYS = [
    *("\u00ff", b"\xff", -7, 1 << 70, UUID(int=5), date(2030, 1, 2), Colour.RED),
    *(datetime(2030, 1, 2, 3, tzinfo=UTC), ("a", (1, b"")), ("a", UUID(int=5))),
]

LEFT = gazette.Topic("left", Event, key="key")
RIGHT = gazette.Topic("right", Event, key="key")
CLOSED = gazette.Topic("closed", Closed)
PAIRS = gazette.Topic("pairs", Pair)
LATE = gazette.Topic("late", Event)


def seconds(moment):
    return (moment - datetime.fromtimestamp(0, UTC)) // SECOND


def report(txn, window):
    start, end = seconds(window.start), seconds(window.end)
    txn.publish(CLOSED, Closed(window.key, start, end, tuple(window.value), window.idle))


def windows(**settings):
    """Keeps ids in the order of folding, so that any change of order shows."""
    defaults = {"time": "at", "value": list[int], "on_close": report, "idle": None}
    defaults["fold"] = lambda ids, event: [*ids, event.id]
    return gazette.Windows("windows", **defaults | settings)


def join(**settings):
    def pair(txn, left, right):
        txn.publish(PAIRS, Pair(left and left.id, right and right.id))

    return gazette.Join(
        "join", LEFT, RIGHT, **{"time": "at", "on_match": pair, "idle": None} | settings
    )


def around(layer, store_class=JSONFileStore, topics=(LEFT, RIGHT)):
    class Around(gazette.Application):
        name = "around"
        sources = topics
        outputs = (CLOSED, PAIRS, LATE)
        the_layer = layer

        def open_store(self, shard):
            return store_class(shard)

        def consume(self, txn, event):
            if not layer.add(txn, event):
                txn.publish(LATE, event)

    return Around


@st.composite
def histories(draw):
    """Each source's events, and one way to deliver them: (topic, events) or a restart (None)."""
    now, events, plan = draw(st.sampled_from([-20, 0])), {LEFT: [], RIGHT: []}, []
    moves = st.tuples(st.sampled_from("ab"), st.integers(0, 3), st.integers(0, 5))
    for topic in draw(
        st.lists(st.sampled_from([LEFT, RIGHT] * 4 + [None]), min_size=2, max_size=9)
    ):
        batch = []
        for key, onward, behind in draw(st.lists(moves, min_size=1, max_size=4)) if topic else ():
            now += onward
            batch.append(Event(key, now - behind, len(events[LEFT]) + len(events[RIGHT])))
            events[topic].append(batch[-1])
        plan.append((topic, batch))
    return events, plan


def deliver(harness, plan):
    for topic, batch in plan:
        harness.feed(topic, batch) if topic else harness.restart()


def on_time(events, grace):
    return [e for i, e in enumerate(events) if e.at >= max(o.at for o in events[: i + 1]) - grace]


def model_windows(events, *, size=None, step=None, gap=None):
    """Of all the events, given in order of time."""
    if gap is None:
        found = defaultdict(list)
        for event in events:
            for start in range(event.at - size + 1, event.at + 1):
                if start % (step or size) == 0:
                    found[event.key, start, start + size].append(event.id)
        return sorted(Closed(*window, tuple(ids)) for window, ids in found.items())
    runs = []
    for event in sorted(events, key=lambda event: event.key):
        if not runs or runs[-1][-1].key != event.key or event.at - runs[-1][-1].at > gap:
            runs.append([])
        runs[-1].append(event)
    return sorted(
        Closed(run[0].key, run[0].at, run[-1].at + gap, tuple(e.id for e in run)) for run in runs
    )


@contextmanager
def cramped(is_on=True):
    """No cache, tiny pages and chunks, and a commit after every few steps of closing."""
    if not is_on:
        yield
        return
    consume = Processor.consume

    def consume_and_flush(processor):
        consume(processor)
        if processor._txn is not None:
            processor._scheduler.flush(processor._txn)

    with (
        patch("gazette.layers.cells.CACHE_BYTES", 0),
        patch("gazette.layers.windows.combiners.CHUNK_VALUES", 2),
        patch("gazette.layers.windows.pane._PAGE", 1),
        patch("gazette.layers.windows.panes._MANY_KEYS", 1),
        patch("gazette.layers.windows.panes._MAX_PAGED", 2),
        patch("gazette.layers.joins.sides._RUN_MESSAGES", 2),
        patch("gazette.layers.joins.interval._GROUP_RUNS", 2),
        patch("gazette.layers.deadlines._ROW_DEADLINES", 2),
        patch("gazette.layers.sorter._STRIDE", 3),
        patch("gazette.layers.held._PAGE_EVENTS", 1),
        patch("gazette.layers.held._MOST_IN_MEMORY", 2),
        patch("gazette.layers.held._ROW_EVENTS", 2),
        patch("gazette.layers.windows.folds._FEWEST_BETWEEN_PACKINGS", 1),
        patch("gazette.consumer.txn.processor._UNPACED_STEPS", 2),
        patch.object(Processor, "consume", consume_and_flush),
    ):
        yield
