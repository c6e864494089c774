"""Ties a shard's checkpoints in Kafka to its recovery log, which notes each commit after Kafka has.

Otherwise a checkpoint that Kafka has lost would go unnoticed, and records would be sent again. And
a sink that was reset, or has the same name in another cluster, would take up alien offsets.
"""

import re
import secrets
import struct
import zlib

from gazette.consumer.shard import Shard
from gazette.errors import DataError

# A random id, the number of commits before this one, and whether the log is sure to have that id.
_HEADER = struct.Struct(">8sQ?")
_NOTE = re.compile(r"/kafka-sink-(?P<id>[0-9a-f]{16})-(?P<number>\d+)")
_TOPIC = "/kafka-topic-"


class Claim:
    def __init__(
        self, shard: Shard, topic: str, stored: bytes | None, accepted: int | None
    ) -> None:
        """`stored` is what `wrap` gave for Kafka's last commit. It may go back to `accepted`."""
        self._recorder = recorder = shard.recorder
        note = next(filter(None, map(_NOTE.fullmatch, recorder.files() if recorder else ())), None)
        self._note = note[0] if note else None
        self._was_logged = note is not None
        self._log_offset = recorder.offset if recorder else 0
        self._id, self._number, is_logged = secrets.token_bytes(8), -1, False
        self.checkpoint: bytes | None = None
        if stored is not None:
            self._id, self._number, is_logged = _HEADER.unpack_from(stored)
            self.checkpoint = stored[_HEADER.size :] or None
        elif note:
            raise DataError(
                f"shard {shard.id} has committed to Kafka before, but topic {topic!r} there has "
                "no checkpoint of it, so it would send everything again. If brokers= or "
                "checkpoint_topic= has changed, change it back. To send everything again, give "
                "the sink a new name"
            )
        if note["id"] != self._id.hex() if note else recorder and is_logged:
            raise DataError(
                f"Kafka topic {topic!r} has a checkpoint for shard {shard.id} that is not this "
                "shard's. It is from before a reset, or from another Gazette cluster. Give this "
                "sink a name of its own or, after a reset, delete that topic"
            )
        if note and self._number < int(note["number"]) and self._number != accepted:
            raise DataError(
                f"Kafka has lost commits of shard {shard.id}: it made number {note['number']}, "
                f"but topic {topic!r} ends with number {self._number}. To send their records "
                "again, though readers may have seen them, give the sink "
                f"accept_loss={{{int(shard.id.rpartition('-')[2])}: {self._number}}}"
            )

    def wrap(self, checkpoint: bytes) -> bytes:
        """For the next commit."""
        self._number += 1
        # This term appends nothing to the log before its first note.
        has_landed = self._recorder is not None and self._recorder.offset > self._log_offset
        return _HEADER.pack(self._id, self._number, self._was_logged or has_landed) + checkpoint

    def note(self) -> None:
        """Only once Kafka has the commit, or a crash in between would look like a loss."""
        name = f"/kafka-sink-{self._id.hex()}-{self._number}"
        if self._recorder is not None and name != self._note:
            with self._recorder.atomic():  # A new file, so that the log behind it can be pruned.
                self._recorder.create(name)
                if self._note is not None:
                    self._recorder.unlink(self._note)
            self._note = name


def check_same_topic(shard: Shard, topic: str) -> None:
    if shard.recorder is None:
        return
    noted = [name for name in shard.recorder.files() if name.startswith(_TOPIC)]
    if noted and noted != [_name_of(topic)]:
        raise DataError(
            f"shard {shard.id} has been writing to another Kafka topic, so {topic!r} would lack "
            "all that came before its checkpoint. Go back to that topic, or give this sink a name "
            "of its own"
        )


def note_topic(shard: Shard, topic: str) -> None:
    if shard.recorder is not None and shard.recorder.size(_name_of(topic)) is None:
        shard.recorder.create(_name_of(topic))


def _name_of(topic: str) -> str:
    """A topic's name may be too long for a file's."""
    return f"{_TOPIC}{zlib.crc32(topic.encode()):08x}"
