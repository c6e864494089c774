"""What each query must give, as DuckDB computes it, and the check of a system's output."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from bench import harness
from bench.nexmark import generator
from bench.nexmark.events import LOCAL_CATEGORY, LOCAL_STATES, SIZE, STEP, TOP, Event

Row = tuple[Any, ...]

_BID = "auction, bidder, price, millis, extra"


def _fixed(step: int) -> str:
    return f"""
        SELECT auction AS key, count(*) AS bids, (millis // {step} - back) * {step} AS start_ms,
            start_ms + {SIZE} AS end_ms
        FROM bid, range({SIZE // step}) AS steps(back) GROUP BY key, start_ms"""


def _sessions(key: str) -> str:
    return f"""
        SELECT key, count(*) AS bids, min(millis) AS start_ms, max(millis) + {SIZE} AS end_ms
        FROM (
            SELECT *, count(*) FILTER (silence > {SIZE}) OVER (PARTITION BY key ORDER BY millis) n
            FROM (
                SELECT {key} AS key, millis,
                    millis - lag(millis) OVER (PARTITION BY {key} ORDER BY millis) AS silence
                FROM bid))
        GROUP BY key, n"""


_SQL = {
    "q3": f"""
        SELECT a.auction, p.name, p.city, p.state
        FROM auction a JOIN person p ON a.seller = p.person
        WHERE a.category = {LOCAL_CATEGORY} AND p.state IN {LOCAL_STATES}""",
    "q4": """
        SELECT category, sum(best) // count(*) AS average FROM (
            SELECT a.category, max(b.price) AS best FROM auction a JOIN bid b USING (auction)
            WHERE b.millis BETWEEN a.millis AND a.expires GROUP BY auction, a.category)
        GROUP BY category""",
    "q5": f"""
        SELECT end_ms, key AS auction, bids FROM ({_fixed(STEP)})
        QUALIFY row_number() OVER (PARTITION BY end_ms ORDER BY bids DESC, key) = 1""",
    "q7": f"""
        SELECT {_BID} FROM bid
        QUALIFY row_number() OVER (
            PARTITION BY millis // {SIZE} ORDER BY price DESC, millis) = 1""",
    "q8": f"""
        SELECT DISTINCT p.person, p.name, p.millis // {SIZE} * {SIZE} AS start_ms
        FROM person p JOIN auction a
        ON a.seller = p.person AND a.millis // {SIZE} = p.millis // {SIZE}""",
    "q11": _sessions("bidder"),
    "q18": f"""
        SELECT {_BID} FROM bid
        QUALIFY row_number() OVER (PARTITION BY auction, bidder ORDER BY millis DESC) = 1""",
    "q19": f"""
        SELECT {_BID} FROM bid
        QUALIFY row_number() OVER (PARTITION BY auction ORDER BY price DESC, millis) <= {TOP}""",
    "tumbling": _fixed(SIZE),
    "hopping": _fixed(STEP),
    "sessions": _sessions("auction"),
}

# In these queries, a record replaces any earlier one that agrees in so many first columns.
_KEY_COLUMNS = {"q4": 1, "q5": 1, "q18": 2, "q19": 1}


@dataclass(frozen=True)
class Answer:
    query: str
    columns: list[str]
    rows: Counter[Row]

    def check(self, system: str, records: Iterable[Any]) -> None:
        """Each record is a dict by column, a list in their order, or a changelog's entry."""
        found: Counter[Row] = Counter()
        latest: dict[Row, list[Row]] = {}
        for record in records:
            change, record = _change_in(record)
            rows = list(self._rows_in(record))
            if change is None and self.query in _KEY_COLUMNS:
                latest[rows[0][: _KEY_COLUMNS[self.query]]] = rows
            else:
                for row in rows:
                    found[row] += change or 1
        found.update(row for rows in latest.values() for row in rows)
        found.subtract(self.rows)
        # Some systems also close the windows of the closing events, whose ids are 0.
        if wrong := [(row, excess) for row, excess in found.items() if excess and 0 not in row]:
            row, excess = wrong[0]
            raise harness.WrongResult(
                f"{system} got {len(wrong)} rows of {self.query} wrong, of {self.rows.total()}; "
                f"it gave {row} too {'often' if excess > 0 else 'seldom'}"
            )

    def _rows_in(self, record: Any) -> Iterator[Row]:
        if isinstance(record, list):
            yield tuple(record)
        elif "top" in record:
            for bid in record["top"]:
                yield from self._rows_in(bid)
        else:
            yield tuple(record[column] for column in self.columns)


def _change_in(record: Any) -> tuple[int | None, Any]:
    if isinstance(record, dict) and "diff" in record:  # Pathway's.
        return record["diff"], record
    if isinstance(record, dict) and "op" in record:  # Flink's, in Debezium's format.
        return (-1, record["before"]) if record["op"] == "d" else (1, record["after"])
    return None, record


class Input:
    """Events and their closing ones, as a list and as a file of JSON lines."""

    def __init__(self, path: Path, events: list[Event]) -> None:
        self.path, self.count = path, len(events)
        last = max((event.millis for event in events), default=generator.START)
        self.events = events + generator.closing(last)
        path.write_bytes(msgspec.json.Encoder().encode_lines(self.events))
        self._answers: dict[str, Answer] = {}
        self._prefixes: dict[int, Input] = {}
        self._database = duckdb.connect()
        self._database.execute(
            "CREATE TABLE event AS FROM read_json(?, sample_size = -1) WHERE millis <= ?",
            [str(path), last],
        )
        for kind in ("person", "auction", "bid"):
            self._database.execute(f"CREATE VIEW {kind} AS FROM event WHERE kind = '{kind}'")

    def prefix(self, count: int) -> "Input":
        if count >= self.count:
            return self
        if count not in self._prefixes:
            path = self.path.with_stem(f"{self.path.stem}-{count}")
            self._prefixes[count] = Input(path, self.events[:count])
        return self._prefixes[count]

    def answer(self, query: str) -> Answer:
        if query not in self._answers:
            result = self._database.sql(_SQL[query])
            self._answers[query] = Answer(query, result.columns, Counter(result.fetchall()))
        return self._answers[query]
