import random

from pyspark.sql import functions as F

from tests.layers.helpers import CLOSED, LEFT, SECOND, Closed, Event, around, windows


def test_windows_equal_sparks(spark, gazette_harness):
    chance = random.Random(6)
    times = [3 * number - chance.randrange(20) for number in range(300)]
    events = [Event(chance.choice("abc"), at, number) for number, at in enumerate(times)]
    rows = ", ".join(f"('{event.key}', {event.at}, {event.id})" for event in events)
    frame = spark.sql(f"SELECT * FROM VALUES {rows} AS events(key, at, id)").coalesce(1)
    at = F.timestamp_seconds("at")

    for shape, grouping in [
        ({"size": 30 * SECOND}, F.window(at, "30 seconds")),
        ({"size": 50 * SECOND, "step": 20 * SECOND}, F.window(at, "50 seconds", "20 seconds")),
        ({"gap": 9 * SECOND}, F.session_window(at, "9 seconds")),
    ]:
        grouped = frame.groupBy("key", grouping.alias("w")).agg(F.collect_list("id").alias("ids"))
        found = grouped.select("key", F.unix_seconds("w.start"), F.unix_seconds("w.end"), "ids")
        sparks = [Closed(*row[:3], tuple(sorted(row[3]))) for row in found.collect()]

        harness = gazette_harness(around(windows(**shape, grace=20 * SECOND), topics=[LEFT]))
        harness.feed(LEFT, [*events, Event("end", 9999)])
        ours = [Closed(w.key, w.start, w.end, tuple(sorted(w.ids))) for w in harness.read(CLOSED)]
        assert len(ours) > 50 and sorted(ours) == sorted(sparks)
