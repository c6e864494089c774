"""Turns changes to a directory into sequenced operations."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from gazette.errors import InvalidInput, InvariantError
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.fence import new_author
from gazette.recoverylog.framing import frame
from gazette.recoverylog.fsm import FSM, Verdict
from gazette.recoverylog.paths import is_recordable

_Op = rpb.RecordedOp


class LogSink(Protocol):
    """Where a recorder's operations go, in order."""

    def append(self, data: bytes) -> None:
        """Queue a group of operations, which lands whole or not at all. May block for room."""

    @property
    def offset_floor(self) -> int:
        """The end of a recently finished append. Never decreases."""


class Recorder:
    """Records file operations that have already succeeded locally.

    Paths start with "/", which stands for the shard's directory. Calls block, and come from one
    thread at a time.
    """

    def __init__(self, fsm: FSM, author: int, sink: LogSink) -> None:
        self.author = author
        self._fsm = fsm
        self._sink = sink
        self._group: list[bytes] = []
        self._depth = 0
        self._failure: BaseException | None = None

    @classmethod
    def fresh(cls, log: str, sink: LogSink) -> "Recorder":
        """A recorder for a log that is empty."""
        return cls(FSM(rpb.FSMHints(log=log)), new_author(), sink)

    @property
    def log(self) -> str:
        return self._fsm.log

    @property
    def offset(self) -> int:
        """How far the log is known to reach."""
        return self._sink.offset_floor

    def files(self) -> dict[str, int]:
        """The size of each live file, by path."""
        return {path: self._fsm.files[fnode].size for path, fnode in self._fsm.links.items()}

    def size(self, path: str) -> int | None:
        """The recorded size of a file, or None if there is no such file."""
        fnode = self._fsm.links.get(path)
        return None if fnode is None else self._fsm.files[fnode].size

    def unwritten(self) -> dict[str, int]:
        """How many bytes of each live file at least are holes, by path."""
        return self._fsm.unwritten()

    def ages(self) -> dict[str, int]:
        """By how many bytes the log has grown since each live file was created, by path."""
        head, ages = self.offset, {}
        for path, fnode in self._fsm.links.items():
            first = self._fsm.files[fnode].segments[0]
            ages[path] = head - first.first_offset if first.log == self.log else head
        return ages

    def hints(self) -> rpb.FSMHints:
        """Hints as of now. Publish them only once a barrier queued after this call has passed."""
        self._check_usable()
        return self._fsm.hints()

    def create(self, path: str) -> None:
        """Create an empty file, in place of any that has this path."""
        self._check_new(path)
        with self.atomic():
            self._unlink_if_present(path)
            self._record(_Op(create=_Op.Create(path=path)))

    def write(self, path: str, offset: int, data: bytes) -> None:
        if offset < 0:
            raise InvalidInput(f"cannot record a write to {path!r} at offset {offset}")
        write = _Op.Write(fnode=self._fnode(path), offset=offset, length=len(data))
        with self.atomic():
            self._record(_Op(write=write))
            self._group.append(data)

    def link(self, source: str, target: str) -> None:
        """Give a file a further path, in place of any file that has it."""
        fnode = self._fnode(source)
        self._check_new(target)
        if source != target:
            with self.atomic():
                self._unlink_if_present(target)
                self._record(_Op(link=_Op.Link(fnode=fnode, path=target)))

    def unlink(self, path: str) -> None:
        unlink = _Op.Link(fnode=self._fnode(path), path=path)
        with self.atomic():
            self._record(_Op(unlink=unlink))

    def rename(self, source: str, target: str) -> None:
        with self.atomic():
            self.link(source, target)
            if source != target:
                self.unlink(source)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Make one append of all operations inside, so that playback sees all or none."""
        self._check_usable()
        self._depth += 1
        try:
            yield
            self._check_usable()
            if self._depth == 1 and self._group:
                self._sink.append(b"".join(self._group))
        except BaseException as error:
            # The chain has moved past operations that the log will never hold. Playback would
            # reject whatever followed, although the broker acknowledged it.
            if self._group and self._failure is None:
                self._failure = error
            raise
        finally:
            self._depth -= 1
            if not self._depth:
                self._group.clear()

    def _record(self, op: rpb.RecordedOp) -> None:
        op.seq_no = self._fsm.next_seq_no
        op.checksum = self._fsm.next_checksum
        op.author = self.author
        payload = op.SerializeToString()
        verdict = self._fsm.apply(op, payload, self.log, self._sink.offset_floor, 0)
        self._group.append(frame(payload))
        if verdict is not Verdict.APPLIED:
            raise InvariantError(f"the recorder of {self.log!r} {verdict.value} its own {op}")

    def _unlink_if_present(self, path: str) -> None:
        if path in self._fsm.links:
            self.unlink(path)

    def _fnode(self, path: str) -> int:
        self._check_usable()
        if path not in self._fsm.links:
            raise InvalidInput(f"recovery log {self.log!r} has no file {path!r}; create it first")
        return self._fsm.links[path]

    def _check_new(self, path: str) -> None:
        if not is_recordable(path) or path in self._fsm.properties:
            raise InvalidInput(
                f"cannot record {path!r} in {self.log!r}: use a clean path that starts with '/', "
                "such as '/state.json', and is not reserved"
            )

    def _check_usable(self) -> None:
        if self._failure is not None:
            raise self._failure
