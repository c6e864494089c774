"""Ties a shard's checkpoints in Kafka to its recovery log, by a random id that both hold.

Otherwise a checkpoint topic that was lost would pass for a new sink's, and all would be sent again.
And a sink that was reset, or has the same name in another cluster, would take up alien offsets.
"""

import secrets

from gazette.consumer.shard import Shard
from gazette.errors import DataError

_FILE = "/kafka-sink-"
_ID_BYTES = 8


class Claim:
    def __init__(self, shard: Shard, topic: str, stored: bytes | None) -> None:
        """`stored` is what `wrap` gave for the last commit."""
        self._recorder = recorder = shard.recorder
        files = recorder.files() if recorder else {}
        logged = next((name.removeprefix(_FILE) for name in files if name.startswith(_FILE)), None)
        self._id = secrets.token_bytes(_ID_BYTES) if stored is None else stored[:_ID_BYTES]
        self._was_logged = logged is not None
        self._log_offset = recorder.offset if recorder else 0
        self.checkpoint = stored[_ID_BYTES + 1 :] or None if stored else None
        if stored is None and logged:
            raise DataError(
                f"shard {shard.id} has committed to Kafka before, but topic {topic!r} there has "
                "no checkpoint of it, so it would send everything again. If brokers= or "
                "checkpoint_topic= has changed, change it back. To send everything again, give "
                "the sink a new name"
            )
        is_known = logged or (recorder and stored and stored[_ID_BYTES : _ID_BYTES + 1] != b"\0")
        if is_known and logged != self._id.hex():
            raise DataError(
                f"Kafka topic {topic!r} has a checkpoint for shard {shard.id} that is not this "
                "shard's. It is from before a reset, or from another Gazette cluster. Give this "
                "sink a name of its own or, after a reset, delete that topic"
            )

    def record(self) -> None:
        """Only once Kafka has the id, or a crash in between would look like a loss."""
        if self._recorder is not None and not self._was_logged:
            self._recorder.create(_FILE + self._id.hex())

    def wrap(self, checkpoint: bytes) -> bytes:
        """With the id, and whether the log is sure to have that too."""
        # Nothing is appended to the log in this term before `record`.
        has_landed = self._recorder is not None and self._recorder.offset > self._log_offset
        return self._id + bytes([self._was_logged or has_landed]) + checkpoint
