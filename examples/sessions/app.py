"""Groups each user's clicks into sessions, and keeps the finished ones in SQLite."""

from datetime import datetime, timedelta

import msgspec

import gazette
from gazette.store import SQLiteStore


class Click(gazette.Message):
    user: str
    page: str
    at: datetime


class Session(gazette.Message):
    user: str
    start: datetime
    end: datetime
    clicks: int
    landing_page: str
    exit_page: str


class Path(gazette.Message):
    """What is known of a session while it is open."""

    clicks: int = 0
    landing_page: str = ""
    exit_page: str = ""


clicks = gazette.Topic("site/clicks", Click, partitions=2, key="user")
sessions = gazette.Topic("site/sessions", Session, key="user")

GAP = timedelta(minutes=30)
GRACE = timedelta(minutes=1)
SCHEMA = """
CREATE TABLE sessions (
    user TEXT, start TEXT, "end" TEXT, clicks INTEGER, landing_page TEXT, exit_page TEXT
);
CREATE INDEX sessions_by_user ON sessions (user, start);
"""


def follow(path: Path, click: Click) -> Path:
    return Path(path.clicks + 1, path.landing_page or click.page, click.page)


def finish(txn: gazette.Transaction[SQLiteStore], window: gazette.Window[Path]) -> None:
    path, start, end = window.value, window.start, window.end - GAP
    session = Session(window.key, start, end, path.clicks, path.landing_page, path.exit_page)
    txn.publish(sessions, session)
    txn.store.db.execute(
        "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?)",
        [
            window.key,
            start.isoformat(),
            end.isoformat(),
            path.clicks,
            path.landing_page,
            path.exit_page,
        ],
    )


class Sessions(gazette.Application[Click, SQLiteStore]):
    name = "sessions"
    sources = (clicks,)
    outputs = (sessions,)
    dead_letters = True

    visits = gazette.Windows(
        "visits",
        gap=GAP,
        grace=GRACE,
        idle=GAP + GRACE,
        time="at",
        value=Path,
        fold=follow,
        on_close=finish,
    )

    def open_store(self, shard: gazette.Shard) -> SQLiteStore:
        return SQLiteStore(shard, migrations=[SCHEMA])

    def consume(self, txn: gazette.Transaction[SQLiteStore], click: Click) -> None:
        # Such a time would make every click that follows it late.
        if click.at > txn.now + GRACE:
            raise ValueError(f"the click at {click.at} lies in the future")
        if not self.visits.add(txn, click):
            raise ValueError(f"the click at {click.at} came too late")

    @gazette.query(key="user")
    def history(self, store: SQLiteStore, user: str, limit: int = 10) -> list[Session]:
        """The user's finished sessions, newest first."""
        rows = store.db.query(
            "SELECT * FROM sessions WHERE user = ? ORDER BY start DESC LIMIT ?", [user, limit]
        )
        return msgspec.convert(list(rows), list[Session])
