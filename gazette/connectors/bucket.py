"""Follows a topic of another cluster through its blob store."""

import itertools
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import timedelta
from typing import Any

import msgspec

from gazette.bucket.client import BucketClient, open_topic
from gazette.bucket.stores import Bucket, Paths
from gazette.connectors.batch import Batch, Rejected
from gazette.connectors.source import Source
from gazette.errors import DataError, InvalidInput, NotFound, Unavailable
from gazette.fragment.manifests import identity_of
from gazette.fragment.resets import STRIDE, is_reset_gap
from gazette.fragment.urls import shown_url
from gazette.journal.client import JournalClient
from gazette.journal.gaps import describe
from gazette.message.frames import PRODUCER, Frames
from gazette.message.framing.base import Invalid
from gazette.message.framing.json_splitter import UNDECODABLE
from gazette.message.reading import Replayer
from gazette.message.sequencing.sequencer import Sequencer
from gazette.message.topic import Topic
from gazette.message.uuids import NO_PRODUCER
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.protocol.labels import JSON_LINES, label_set

_PATIENCE = 10.0
_TURN_BYTES = 16 << 20  # Of one journal's backlog, before the next has its turn.
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Cursor(msgspec.Struct, frozen=True, tag_field="version", tag=1):
    topic: str
    checkpoint: bytes
    marks: dict[str, str]
    resets_to: dict[str, int]
    """Resets of each journal's head up to here came before the source began."""


class BucketSource(Source):
    """Copies the committed messages of `topic` from the store at `path`, as its fragments land.

    `topic` is the other cluster's, and by default is declared just as `into` is. Its partitions
    are dealt among the `shards`. With `allow_gaps`, it goes past fragments that are gone.
    """

    cursor_type = Cursor
    _batches: AsyncGenerator[Batch | None, None]
    _frames: Frames | None = None  # Of the last batch, unless they are JSON.

    def __init__(
        self,
        name: str,
        *,
        into: Topic[Any],
        path: Paths,
        topic: Topic[Any] | None = None,
        allow_gaps: bool = False,
        shards: int = 1,
        interval: timedelta = timedelta(seconds=1),
        standbys: int = 1,
        dead_letters: bool = False,
    ) -> None:
        super().__init__(
            name,
            into=into,
            shards=shards,
            interval=interval,
            standbys=standbys,
            dead_letters=dead_letters,
        )
        self._topic = into if topic is None else topic
        if not isinstance(self._topic, Topic) or self._topic.selector is not None:
            raise InvalidInput(
                f"{self!r}: topic must be a gazette.Topic with a name, not {topic!r}"
            )
        self._bucket = Bucket(path)
        self._allow_gaps = allow_gaps
        self._own_identities: set[str] = set()

    def open(self, cursor: Cursor | None, /) -> None:
        self._batches = self._follow(cursor or Cursor(self._topic.name, b"", {}, {}))

    async def poll(self, cursor: Cursor | None, /) -> Batch | None:
        return await anext(self._batches)

    async def close(self) -> None:
        await self._batches.aclose()

    async def _meet_cluster(self, client: JournalClient) -> None:
        """Notes what would show that `topic` is `into` itself, which would grow for ever."""
        if self._topic.name != self.into.name:
            return
        below = pb.LabelSelector(include=label_set({"prefix": f"{self.into.name}/"}))
        own = await client.snapshot(below)
        for journal in own.journals:
            if set(map(shown_url, journal.spec.fragment.stores)) & set(self._bucket.places):
                raise self._feeds_itself()
            self._own_identities.add(identity_of(own.header.etcd, journal.create_revision))

    def _original(self, index: int) -> bytes | None:
        return None if self._frames is None else self._frames[index : index + 1].data

    def _revive(self, raw: bytes) -> object:
        framing = self._topic.framing
        if framing.content_type == JSON_LINES:
            return raw
        splitter = framing.splitter(self._topic.name, 0)
        [decoded] = framing.decode(Frames.join([splitter.push(raw), splitter.finish()]))
        return Rejected(raw, decoded.error) if isinstance(decoded, Invalid) else decoded.messages[0]

    def _feeds_itself(self) -> InvalidInput:
        return InvalidInput(
            f"{self!r} would copy topic {self.into.name} into itself, as {self._bucket.title} is "
            "its store in this cluster; run it on the other cluster, with a store of its own"
        )

    async def _follow(self, last: Cursor) -> AsyncGenerator[Batch | None, None]:
        if last.topic != self._topic.name:
            raise DataError(
                f"{self!r} has been copying topic {last.topic}; for another, use another name"
            )
        try:
            client, partitions = await open_topic(self._bucket, self._topic, _PATIENCE)
        except NotFound as error:
            raise Unavailable(str(error)) from None
        journals = partitions.journals[self.shard_index :: self.shards]
        framings = dict.fromkeys(journals, partitions.framing)
        sequencer = Sequencer(framings, Checkpoint.FromString(last.checkpoint))
        resets_to = dict(last.resets_to)
        for journal in journals:
            client.expect(journal, last.marks.get(journal, ""))
            head = await client.head(journal)
            resets_to.setdefault(journal, head - head % STRIDE)

        def cursor() -> Cursor:
            checkpoint = sequencer.checkpoint().SerializeToString(deterministic=True)
            marks = {each: client.mark(each) for each in journals if sequencer.read_offset(each)}
            return Cursor(last.topic, checkpoint, marks, resets_to)

        def lost(journal: str, begin: int, end: int) -> DataError | None:
            is_earlier = not begin or (end <= resets_to[journal] and is_reset_gap(begin, end))
            return None if is_earlier else gone(journal, begin, end)

        def gone(journal: str, begin: int, end: int) -> DataError | None:
            remedy = "set allow_gaps=True to copy what is left"
            return None if self._allow_gaps else DataError(describe(journal, begin, end) + remedy)

        def lost_again(journal: str, begin: int, end: int) -> DataError | None:
            return None if is_reset_gap(begin, end) else gone(journal, begin, end)

        async with aclosing(Replayer(client, lost=lost_again)) as replayer:
            while True:
                turns = await self._turns(client, sequencer, journals)
                for journal, (begin, end) in turns.items():
                    async with aclosing(
                        client.read_range(journal, begin, end, lost=lost)
                    ) as chunks:
                        async for chunk in chunks:
                            sequencer.feed(journal, chunk.offset, chunk.data)
                            async for frames in replayer.drain(sequencer):
                                number = partitions.journals.index(journal)
                                yield self._batch(frames, number, last := cursor())
                    if cursor() != last:
                        yield Batch([], last := cursor())
                if not turns:
                    yield None
                    for journal in journals:
                        await client.head(journal)

    async def _turns(
        self, client: BucketClient, sequencer: Sequencer, journals: list[str]
    ) -> dict[str, tuple[int, int]]:
        """What to read next of each journal, by its last listing."""
        turns, remark = {}, ""
        for journal in journals:
            listing, begin = await client.listing(journal), sequencer.read_offset(journal)
            if listing.identity in self._own_identities:
                raise self._feeds_itself()
            if begin < (end := await client.landed(journal, begin, _TURN_BYTES)):
                turns[journal] = begin, end
            elif begin < listing.cover.end:
                remark = f"waiting for an upload of journal {journal}, at offset {begin}"
        self.remark = remark
        return turns

    def _batch(self, frames: Frames, number: int, cursor: Cursor) -> Batch:
        messages: list[Any] = []
        if self._topic.framing.content_type == JSON_LINES:
            messages = _without_uuids(frames, self._topic.uuid_field)
        else:
            self._frames = frames
            for decoded in self._topic.framing.decode(frames):
                if isinstance(decoded, Invalid):
                    messages.append(Rejected(decoded.raw, decoded.error))
                else:
                    messages += decoded.messages

        def where(index: int) -> str:
            return f"the message at offset {frames.begins[index]} of journal {frames.journal}"

        return Batch(messages, cursor, where=where, partitions=[number] * len(messages))


def _without_uuids(frames: Frames, uuid_field: str) -> list[bytes | Rejected]:
    """As JSON, so that a field which the type does not name is copied too."""
    spellings = {uuid_field, uuid_field.lower(), uuid_field.upper()}
    bounds = itertools.pairwise(frames.bounds.tolist())
    lines: list[bytes | Rejected] = []
    for (begin, end), producer in zip(bounds, frames.table[PRODUCER].tolist(), strict=True):
        try:
            fields = _FIELDS.decode(line := frames.data[begin:end])
        except UNDECODABLE as error:
            lines.append(Rejected(line, error))
            continue
        for name in spellings if producer != NO_PRODUCER else ():
            fields.pop(name, None)
        lines.append(msgspec.json.encode(fields))
    return lines
