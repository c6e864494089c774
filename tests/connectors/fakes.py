"""Outside systems in memory, and the connectors that a user would write for them."""

import threading
from datetime import timedelta

import gazette
from gazette.connectors import Sink, Source


class Order(gazette.Message):
    id: int
    user: str


def orders_topic(name="orders", **settings):
    return gazette.Topic(name, Order, **{"partitions": 2, "key": "user"} | settings)


def rows(begin, end):
    return [{"id": id, "user": f"user-{id % 5}"} for id in range(begin, end)]


class Feed:
    """A list that grows, as behind an API."""

    def __init__(self, records=()):
        self.records = list(records)
        self.error = None
        self.heard = []
        self.calls = []

    def after(self, cursor, limit):
        if self.error:
            raise self.error
        return self.records[cursor : cursor + limit]


class Pages(Source):
    def __init__(self, feed, into, *, name="pages", limit=4, **settings):
        settings.setdefault("interval", timedelta(milliseconds=10))
        super().__init__(name, into=into, **settings)
        self.feed, self.limit = feed, limit

    def open(self, cursor):
        self.feed.calls.append(("open", cursor))

    def poll(self, cursor):
        page = self.feed.after(cursor or 0, self.limit)
        return page, (cursor or 0) + len(page)

    def committed(self, cursor):
        self.feed.heard.append(cursor)

    def close(self):
        self.feed.calls.append(("close",))


class Database:
    def __init__(self):
        self.lock = threading.Lock()
        self.error = None
        self.reset()

    def reset(self):
        self.rows, self.checkpoints, self.fences = [], {}, {}


class ToDatabase(Sink):
    def __init__(self, database, source, *, name="to-database", **settings):
        super().__init__(name, source=source, **settings)
        self.database = database

    def open(self):
        database, shard = self.database, self.shard.fqn
        if database.error:
            raise database.error
        self.pending = []
        with database.lock:
            self.fence = database.fences[shard] = database.fences.get(shard, 0) + 1
            return database.checkpoints.get(shard)

    def write(self, records):
        self.pending += records

    def commit(self, checkpoint):
        database, shard = self.database, self.shard.fqn
        if database.error:
            raise database.error
        with database.lock:
            if database.fences[shard] != self.fence:
                raise gazette.Fenced("another writer has opened")
            database.rows += self.pending
            database.checkpoints[shard], self.pending = checkpoint, []
