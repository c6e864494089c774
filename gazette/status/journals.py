"""Describes journals for the page. A journal that cannot answer says why, in its own row."""

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec

from gazette.errors import GazetteError
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import labels

ANSWER_SECONDS = 3.0
_SHOWN_BYTES = 16 << 10
_LATEST = 20
_BINARY = (labels.FIXED_PROTOBUF, labels.AVRO, labels.RECOVERY_LOG)


class Journal(msgspec.Struct):
    name: str
    primary: str | None
    replicas: list[str]
    head: int | None = None
    fragments: int | None = None
    problem: str = ""


class Fragment(msgspec.Struct):
    begin: int
    end: int
    codec: str
    persisted_at: int


class Detail(msgspec.Struct):
    fragments: list[Fragment]
    lines: list[str]
    remark: str


async def describe(client: JournalClient, names: Sequence[str]) -> list[Journal]:
    if not names:
        return []
    listed = await client.list(pb.LabelSelector(include=labels.label_set({"name": names})))
    return list(await asyncio.gather(*(_describe(client, journal) for journal in listed)))


async def detail(client: JournalClient, name: str, offset: int | None = None) -> Detail:
    """The latest fragments, and the lines from an offset on, or else the latest, newest first."""
    index = [found.spec for found in await client.fragments(name)]
    fragments = [
        Fragment(f.begin, f.end, pb.CompressionCodec.Name(f.compression_codec), f.mod_time)
        for f in reversed(index[-_LATEST:])
    ]
    if not index:
        return Detail(fragments, [], "The journal is empty.")
    content_type = labels.value_of((await client.get(name)).spec.labels, labels.CONTENT_TYPE)
    if content_type in _BINARY:
        return Detail(fragments, [], f"Its content is binary: {content_type}.")

    remark = "As stored: acknowledgements, duplicates and uncommitted messages show too."
    if offset is not None:
        if not any(each.begin <= offset < each.end for each in index):
            return Detail(fragments, [], f"The journal holds nothing at offset {offset}.")
        end = min(index[-1].end, offset + _SHOWN_BYTES)
        lines = await _lines(client, name, offset, end)
        if end < index[-1].end and lines:
            lines[-1] += "…"
        return Detail(fragments, lines[:_LATEST], remark)
    begin = max(index[0].begin, index[-1].end - _SHOWN_BYTES)
    lines = await _lines(client, name, begin, index[-1].end)
    if begin > index[0].begin and lines:
        lines[0] = f"…{lines[0]}"
    return Detail(fragments, lines[-_LATEST:][::-1], remark)


async def _lines(client: JournalClient, name: str, begin: int, end: int) -> list[str]:
    async with contextlib.aclosing(client.read(name, begin, end_offset=end)) as chunks:
        content = b"".join([chunk.data async for chunk in chunks])
    return [line.decode(errors="backslashreplace") for line in content.splitlines()]


async def _describe(client: JournalClient, listed: pb.ListResponse.Journal) -> Journal:
    replicas = [member.suffix for member in listed.route.members]
    primary = replicas.pop(listed.route.primary) if listed.route.primary >= 0 else None
    journal = Journal(listed.spec.name, primary, replicas)
    if listed.spec.suspend.level:
        journal.problem = "suspended"
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            journal.head = await client.head(journal.name)
            journal.fragments = len(await client.fragments(journal.name))
    except (GazetteError, TimeoutError) as error:
        journal.problem = str(error) or "its brokers do not answer"
    return journal
