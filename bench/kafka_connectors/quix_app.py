"""The same count in Quix Streams, run by its own Python: quix_app.py KAFKA TOPIC MESSAGES FOLDER"""

# Quix is not in our environment.
# mypy: disable-error-code="import-not-found"

import sys
from typing import Any

from quixstreams import Application


def add(event: dict[str, Any], state: Any) -> dict[str, Any]:
    state.set("n", total := state.get("n", 0) + event["n"])
    return {"key": event["key"], "total": total}


def main(kafka: str, topic: str, messages: int, folder: str) -> None:
    quiet = {"enable.metrics.push": False}
    app = Application(
        broker_address=kafka,
        consumer_group=topic,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        state_dir=folder,
        loglevel="WARNING",
        consumer_extra_config=quiet | {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100},
        producer_extra_config=quiet,
    )
    app.dataframe(app.topic(topic)).apply(add, stateful=True).to_topic(app.topic(f"{topic}-totals"))
    # It commits as it stops, and so does not wait out the last of its five-second intervals.
    app.run(count=messages, timeout=300, collect=False)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
