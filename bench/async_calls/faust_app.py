"""The count with a call in Faust, exactly-once, with a table in memory and its changelog in Kafka.

Run as a file by Faust's own Python, on the topic that `quix_app.py` has filled:
    faust_app.py KAFKA MESSAGES FOLDER SECONDS    prints the seconds and counts as JSON
"""

# Faust is not in our environment.
# mypy: disable-error-code="import-not-found,untyped-decorator"

import asyncio
import json
import sys
import time
from pathlib import Path
from typing import Any

import faust


async def count(kafka: str, messages: int, folder: Path, call_seconds: float) -> None:
    """Timed from the first message until the last is handled, without the commit after that."""
    app = faust.App(
        folder.name,
        broker=f"kafka://{kafka}",
        processing_guarantee="exactly_once",
        datadir=folder,
        topic_partitions=1,
        web_enabled=False,
    )
    counts = app.Table("counts", default=int, partitions=1)
    starts: list[float] = []
    ended = asyncio.Event()

    # One at a time: with more, Faust keeps no order, so that a key's reads and writes would race.
    @app.agent(app.topic("events", value_serializer="json", key_serializer="raw"))  # type: ignore[misc,unused-ignore]
    async def add(events: Any) -> None:
        async for event in events:
            starts.append(time.time())
            total = counts[event["key"]] + event["n"]
            await asyncio.sleep(call_seconds)
            counts[event["key"]] = total
            if len(starts) == messages:
                print(json.dumps({"seconds": time.time() - starts[0], "counts": dict(counts)}))
                ended.set()

    async with asyncio.timeout(120):
        await app.start()
        await ended.wait()
    await app.stop()


if __name__ == "__main__":
    asyncio.run(count(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), float(sys.argv[4])))
