"""gazctl topics read"""

import itertools
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gazette.cli.common import run_until_signal
from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import FAIL_OVER_SECONDS, BrokerConnection, broker_options
from gazette.cli.gazctl.topic.listing import select_topic
from gazette.errors import Conflict

if TYPE_CHECKING:
    import asyncio

    from gazette.message.frames import Frames


@click.command("read")
@click.argument("topic")
@click.option("-b", "--block", is_flag=True, help="Wait for more.")
@click.option("--tail", is_flag=True, help="Start at the end.")
@click.option("--allow-gaps", is_flag=True, help="Pass over bytes that were pruned or lost.")
@click.option("--uuids", is_flag=True, help="Keep the UUID that each message was stamped with.")
@click.option("--uuid-field", help="The JSON field of that UUID; by default, the topic's own.")
@options.file_root("Read file:/// fragments from this folder, not through a broker.")
@broker_options
def read_topic(
    broker: BrokerConnection,
    topic: str,
    block: bool,
    tail: bool,
    allow_gaps: bool,
    uuids: bool,
    uuid_field: str | None,
    file_root: Path | None,
) -> None:
    """Print a topic's committed messages, once each, and in order within each partition.

    Avro is printed as JSON lines.

    \b
    gazctl topics read clicks | head
    gazctl topics read totals --tail --block
    """
    from gazette.cli.gazctl.journal.destinations import JournalOutput, ReadSettings
    from gazette.message.record.document import record_in
    from gazette.protocol.labels import AVRO, CONTENT_TYPE, is_being_deleted, value_of

    specs = select_topic(broker, topic)
    if any(map(is_being_deleted, specs)):
        raise Conflict(f"topic {topic!r} is being deleted")
    uuid_field = uuid_field or (record.uuid_field if (record := record_in(specs)) else "uuid")
    settings = ReadSettings(tail, 0, True, uuid_field, allow_gaps)
    if (content_type := value_of(specs[0].labels, CONTENT_TYPE)) == AVRO:
        render: Callable[[Frames], bytes] | None = _as_json(uuid_field if uuids else None)
    else:
        render = None if uuids else _unstamping(content_type, uuid_field)
    selector = f"name in ({','.join(spec.name for spec in specs)})"

    async def copy(stop: "asyncio.Event") -> None:
        async with broker.client(patience=FAIL_OVER_SECONDS, file_root=file_root) as client:
            copier = JournalOutput(
                client, settings, {}, sys.stdout.buffer, lambda size: None, render
            )
            await copier.run(selector, specs, stop, block=block)

    run_until_signal(copy)


def _as_json(uuid_field: str | None) -> "Callable[[Frames], bytes]":
    from gazette.message.framing.avro_frames import as_json
    from gazette.message.framing.base import Invalid, decode_each

    def render(frames: "Frames") -> bytes:
        lines = []
        for decoded in decode_each(frames, as_json, "the frame is not Avro"):
            if isinstance(decoded, Invalid):
                raise decoded.error
            for index, line in enumerate(decoded.messages):
                if uuid_field and (uuid := decoded.frames.uuid_at(index)):
                    stamp = json.dumps({uuid_field: str(uuid)}, separators=(",", ":")).encode()
                    line = stamp if line == b"{}" else b"%s,%s" % (stamp[:-1], line[1:])
                lines.append(line + b"\n")
        return b"".join(lines)

    return render


def _unstamping(content_type: str, uuid_field: str) -> "Callable[[Frames], bytes] | None":
    """Takes the stamp from where our publishers put it, and leaves every other byte as it is."""
    from gazette.protocol.labels import CSV, JSON_LINES

    if content_type not in (CSV, JSON_LINES):
        return None
    in_json = b'\\{"%s":"[0-9a-f-]{36}",?' % re.escape(uuid_field.encode())
    stamp = re.compile(b"[0-9a-fA-F-]{36}," if content_type == CSV else in_json)
    opening = b"" if content_type == CSV else b"{"

    def render(frames: "Frames") -> bytes:
        data, parts = frames.data, []
        bounds = itertools.pairwise(frames.bounds.tolist())
        for (begin, end), clock in zip(bounds, frames.clocks.tolist(), strict=True):
            if clock and (found := stamp.match(data, begin, end)):
                parts.append(opening + data[found.end() : end])
            elif content_type == CSV:  # Its first column is the stamp's, even if that is empty.
                parts.append(data[begin:end].partition(b",")[2] or data[begin:end])
            else:
                parts.append(data[begin:end])
        return b"".join(parts)

    return render
