"""Spark Structured Streaming, in the session of the keyed count. No Python runs for an event."""

import functools
import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from bench.keyed_count import spark_query
from bench.nexmark.events import GRACE, LOCAL_CATEGORY, LOCAL_STATES, SIZE, STEP, TOP
from bench.nexmark.peers.serving import serve

Read = Callable[[str], DataFrame]

_TEXT = ("kind", "name", "city", "state", "extra")
_SIZE, _STEP, _GRACE = (f"{ms} milliseconds" for ms in (SIZE, STEP, GRACE))
_BID = "auction bidder price millis extra"


def _timed(events: DataFrame, where: str) -> DataFrame:
    timed = events.where(where).withColumn("moment", f.timestamp_millis("millis"))
    return timed.withWatermark("moment", _GRACE)


def _counts(read: Read, key: str, step: str | None) -> DataFrame:
    """In sessions, if there is no step."""
    shape = f.window("moment", _SIZE, step) if step else f.session_window("moment", _SIZE)
    return _timed(read(f"{key} millis"), "kind = 'bid'").groupBy(key, shape).count()


def _counted(read: Read, key: str, step: str | None) -> DataFrame:
    window = "window" if step else "session_window"
    bounds = (f"unix_millis({window}.{side}) AS {side}_ms" for side in ("start", "end"))
    return _counts(read, key, step).selectExpr(f"{key} AS key", "count AS bids", *bounds)


def _local_items(read: Read) -> DataFrame:
    auctions = read("auction seller category").where(f"category = {LOCAL_CATEGORY}")
    persons = read("person name city state").where(f"kind = 'person' AND state IN {LOCAL_STATES}")
    joined = auctions.join(persons, auctions.seller == persons.person)
    return joined.select("auction", "name", "city", "state")


def _winning_prices(read: Read) -> DataFrame:
    """An auction and its valid bids share a session, which keeps less state than a join."""
    events = _timed(read("auction millis expires category price"), "kind != 'person'")
    lots = events.groupBy("auction", f.session_window("moment", _SIZE)).agg(
        f.expr("max(category) AS category"),
        f.expr("max(millis) FILTER (WHERE kind = 'auction') AS opens"),
        f.expr("max(expires) AS expires"),
        f.expr("collect_list(struct(price, millis)) AS bids"),
    )
    best = "array_max(filter(bids, bid -> bid.millis BETWEEN opens AND expires).price) AS best"
    return lots.selectExpr("category", best).where("best IS NOT NULL")


def _hot_items(read: Read) -> DataFrame:
    windows = _counts(read, "auction", _STEP).groupBy("window")
    best = windows.agg(f.expr("max(struct(count, -auction AS negated)) AS best"))
    end = "unix_millis(window.end) AS end_ms"
    return best.selectExpr(end, "-best.negated AS auction", "best.count AS bids")


def _highest_bid(read: Read) -> DataFrame:
    windows = _timed(read(_BID), "kind = 'bid'").groupBy(f.window("moment", _SIZE))
    best = f.max_by(f.struct(*_BID.split()), f.struct("price", -f.col("millis")))
    return windows.agg(best.alias("best")).select("best.*")


def _new_sellers(read: Read) -> DataFrame:
    events = _timed(read("person name seller millis"), "kind != 'bid'")
    person = f.coalesce("person", "seller").alias("person")
    activity = events.groupBy(person, f.window("moment", _SIZE)).agg(
        f.max("name").alias("name"), f.count("seller").alias("auctions")
    )
    new = activity.where("name IS NOT NULL AND auctions > 0")
    return new.selectExpr("person", "name", "unix_millis(window.start) AS start_ms")


def _last_bid(read: Read) -> DataFrame:
    pairs = read(_BID).where("kind = 'bid'").groupBy("auction", "bidder")
    last = pairs.agg(f.max(f.struct("millis", "price", "extra")).alias("last"))
    return last.select("auction", "bidder", "last.*")


def _top_bids(read: Read) -> DataFrame:
    auctions = read(_BID).where("kind = 'bid'").groupBy("auction")
    top = f.max_by(f.struct(*_BID.split()), f.struct("price", -f.col("millis")), TOP)
    return auctions.agg(top.alias("top")).select("top")


_QUERIES: dict[str, Callable[[Read], DataFrame]] = {
    "q3": _local_items,
    "q5": _hot_items,
    "q7": _highest_bid,
    "q8": _new_sellers,
    "q11": lambda read: _counted(read, "bidder", None),
    "q18": _last_bid,
    "q19": _top_bids,
    "tumbling": lambda read: _counted(read, "auction", _SIZE),
    "hopping": lambda read: _counted(read, "auction", _STEP),
    "sessions": lambda read: _counted(read, "auction", None),
}


def run(spark: SparkSession, query: str, lines: Path, folder: Path) -> float:
    parts = _split(lines)

    def read(fields: str) -> DataFrame:
        names = ["kind", *fields.split()]
        schema = ", ".join(f"{name} {'STRING' if name in _TEXT else 'LONG'}" for name in names)
        return spark.readStream.schema(schema).option("maxFilesPerTrigger", 1).json(str(parts))

    if query != "q4":
        return _write(_QUERIES[query](read), folder / "out", updates=query in ("q18", "q19"))
    # One query cannot both close windows and update a total over them, so there are two.
    seconds = _write(_winning_prices(read), folder / "sold", updates=False)
    sold = spark.readStream.schema("category LONG, best LONG").json(str(folder / "sold"))
    averages = sold.groupBy("category").agg(f.expr("sum(best) DIV count(*) AS average"))
    return seconds + _write(averages, folder / "out", updates=True)


def _write(rows: DataFrame, out: Path, updates: bool) -> float:
    writer = rows.writeStream.trigger(availableNow=True)
    writer = writer.option("checkpointLocation", f"{out}-checkpoint")
    if updates:
        writer = writer.outputMode("update")
        writer = writer.foreachBatch(lambda batch, number: batch.write.json(f"{out}/{number:05}"))
    else:
        writer = writer.format("json").option("path", str(out))
    began = time.perf_counter()
    writer.start().awaitTermination()
    return time.perf_counter() - began


@functools.cache
def _split(lines: Path) -> Path:
    """A file for each micro-batch. They are of equal size, so that none is nearly empty."""
    (parts := lines.with_suffix(".parts")).mkdir()
    every = lines.read_bytes().splitlines(keepends=True)
    count = max(1, round(len(every) / spark_query.ROWS_PER_BATCH))
    bounds = [len(every) * number // count for number in range(count + 1)]
    for start, end in itertools.pairwise(bounds):
        (parts / f"{start:09}.json").write_bytes(b"".join(every[start:end]))
    return parts


if __name__ == "__main__":
    with spark_query.start(Path(sys.argv[1])) as session:
        serve(functools.partial(run, session))
