"""A recovery log without a broker, for testing stores and applications."""

from pathlib import Path

from gazette.errors import Fenced, InvariantError
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.fsm import FSM
from gazette.recoverylog.handoff import HandOff, Recovered
from gazette.recoverylog.playback import Playback
from gazette.recoverylog.recorder import Recorder
from gazette.recoverylog.staging import StagedFiles

_CHUNK = 1 << 20


class MemoryLog:
    """A LogSink whose appends are durable at once."""

    def __init__(self, name: str = "recovery/memory") -> None:
        self.name = name
        self.content = bytearray()
        self.ends: list[int] = []
        """Where each append ended: the places at which a crash can cut the log."""
        self.author: int | None = None
        """Who holds the fence."""

    @property
    def offset_floor(self) -> int:
        return len(self.content)

    def append(self, data: bytes) -> None:
        self.content += data
        self.ends.append(len(self.content))

    def cut(self, end: int) -> "MemoryLog":
        """A copy, as if nothing past `end` had reached the broker."""
        copy = MemoryLog(self.name)
        copy.content = self.content[:end]
        copy.ends = [offset for offset in self.ends if offset <= end]
        return copy

    def replay(self, directory: Path, hints: rpb.FSMHints | None = None) -> FSM:
        """Replace the contents of `directory` with the log's files. Leaves the log as it is."""
        return self._play(directory, hints).fsm

    def take_over(self, directory: Path, hints: rpb.FSMHints | None = None) -> Recorder:
        """Replay into `directory`, fence off earlier recorders, and return the next one."""
        won = self.claim(directory, hints)
        return Recorder(won.fsm, won.author, _FencedSink(self, won.author))

    def claim(self, directory: Path, hints: rpb.FSMHints | None = None) -> Recovered:
        """As `take_over`, for a recorder that brings a sink of its own."""
        playback = self._play(directory, hints)
        hand_off = HandOff(playback)
        begin, no_op = len(self.content), hand_off.claim(pb.LabelSet()).content
        self.append(no_op)
        StagedFiles(directory).apply(playback.feed(begin, no_op))
        if not (won := hand_off.won()):
            raise InvariantError(f"{self.name!r} rejected a claim that had no rival")
        self.author = won.author
        return won

    def _play(self, directory: Path, hints: rpb.FSMHints | None) -> Playback:
        playback = Playback(hints or rpb.FSMHints(log=self.name))
        playback.check_heads({self.name: len(self.content)})
        files = StagedFiles(directory)
        try:
            files.prepare()
            while (offset := playback.offset) < len(self.content):
                files.apply(playback.feed(offset, bytes(self.content[offset : offset + _CHUNK])))
            playback.reach_head(len(self.content))
            files.lay_out(playback.fsm)
        except BaseException:
            files.discard()
            raise
        return playback


class _FencedSink:
    def __init__(self, log: MemoryLog, author: int) -> None:
        self._log = log
        self._author = author

    @property
    def offset_floor(self) -> int:
        return self._log.offset_floor

    def append(self, data: bytes) -> None:
        if self._log.author != self._author:
            raise Fenced(f"another recorder has taken over {self._log.name!r}")
        self._log.append(data)
