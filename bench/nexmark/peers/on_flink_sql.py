"""Flink's SQL, through PyFlink, with mini-batches as in Nexmark's reference. No Python runs."""

# mypy: disable-error-code="import-not-found"

import time
from pathlib import Path

from pyflink.table import EnvironmentSettings, TableEnvironment

from bench.nexmark.events import GRACE, LOCAL_CATEGORY, LOCAL_STATES, SIZE, STEP, TOP
from bench.nexmark.peers import flink
from bench.nexmark.peers.serving import serve

_SETTINGS = {
    "table.local-time-zone": "UTC",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.exec.mini-batch.size": "50000",
}
_SIZE, _STEP, _GRACE = (f"INTERVAL '{ms // 1000}' SECOND(2)" for ms in (SIZE, STEP, GRACE))
_BID = "auction, bidder, price, millis, extra"

_EVENTS = f"""
    kind STRING, millis BIGINT, person BIGINT, name STRING, city STRING, `state` STRING,
    auction BIGINT, expires BIGINT, seller BIGINT, category BIGINT, bidder BIGINT, price BIGINT,
    extra STRING, moment AS TO_TIMESTAMP_LTZ(millis, 3),
    WATERMARK FOR moment AS moment - {_GRACE}"""


def _tumbling(table: str) -> str:
    return f"TUMBLE(TABLE {table}, DESCRIPTOR(moment), {_SIZE})"


def _first(columns: str, source: str, groups: str, order: str, how_many: int = 1) -> str:
    rank = f"ROW_NUMBER() OVER (PARTITION BY {groups} ORDER BY {order}) AS place"
    return f"SELECT {columns} FROM (SELECT *, {rank} FROM {source}) WHERE place <= {how_many}"


def _millis(column: str) -> str:
    return f"UNIX_TIMESTAMP(CAST({column} AS STRING)) * 1000"


_WINDOW = "window_start, window_end"
_HOPPING_COUNTS = f"""(
    SELECT auction, COUNT(*) AS bids, {_WINDOW}
    FROM HOP(TABLE bids, DESCRIPTOR(moment), {_STEP}, {_SIZE}) GROUP BY auction, {_WINDOW})"""

_QUERIES = {
    "q3": f"""
        SELECT a.auction, p.name, p.city, p.`state` FROM auctions a JOIN persons p
        ON a.seller = p.person
        WHERE a.category = {LOCAL_CATEGORY} AND p.`state` IN {LOCAL_STATES}""",
    "q4": """
        SELECT category, AVG(best) AS average FROM (
            SELECT a.category, MAX(b.price) AS best FROM auctions a, bids b
            WHERE a.auction = b.auction AND b.millis BETWEEN a.millis AND a.expires
            GROUP BY a.auction, a.category)
        GROUP BY category""",
    "q5": _first(
        f"{_millis('window_end')} AS end_ms, auction, bids",
        _HOPPING_COUNTS,
        _WINDOW,
        "bids DESC, auction",
    ),
    "q7": _first(_BID, _tumbling("bids"), _WINDOW, "price DESC, millis"),
    "q8": f"""
        SELECT p.person, p.name, {_millis("p.window_start")} AS start_ms
        FROM (SELECT person, name, {_WINDOW} FROM {_tumbling("persons")}
            GROUP BY person, name, {_WINDOW}) p
        JOIN (SELECT seller, {_WINDOW} FROM {_tumbling("auctions")} GROUP BY seller, {_WINDOW}) a
        ON p.person = a.seller
            AND p.window_start = a.window_start AND p.window_end = a.window_end""",
    "q11": f"""
        SELECT bidder AS `key`, COUNT(*) AS bids, MIN(millis) AS start_ms,
            MAX(millis) + {SIZE} AS end_ms
        FROM bids GROUP BY bidder, SESSION(moment, {_SIZE})""",
    "q18": _first(_BID, "bids", "auction, bidder", "moment DESC"),
    "q19": _first(_BID, "bids", "auction", "price DESC, millis", TOP),
}
_UPDATING = ("q4", "q18", "q19")


def run(query: str, lines: Path, folder: Path) -> float:
    settings = EnvironmentSettings.new_instance().in_streaming_mode()
    configuration = flink.configuration(folder, _SETTINGS)
    tables = TableEnvironment.create(settings.with_configuration(configuration).build())
    tables.execute_sql(f"CREATE TABLE events ({_EVENTS}) {_stored(lines, 'json')}")
    for kind in ("person", "auction", "bid"):
        tables.execute_sql(f"CREATE VIEW {kind}s AS SELECT * FROM events WHERE kind = '{kind}'")
    sink = _stored(folder / "out", "debezium-json" if query in _UPDATING else "json")
    job = tables.execute_sql(f"CREATE TABLE results {sink} AS {_QUERIES[query]}")
    began = time.perf_counter()
    job.wait()
    return time.perf_counter() - began


def _stored(path: Path, encoding: str) -> str:
    return f"WITH ('connector' = 'filesystem', 'path' = '{path.as_uri()}', 'format' = '{encoding}')"


if __name__ == "__main__":
    serve(run)
