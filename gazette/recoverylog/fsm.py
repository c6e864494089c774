"""The state machine that picks one history out of a log with duplicates and forks."""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum

import google_crc32c

from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.hints import hinted_segments
from gazette.recoverylog.segments import Segment


class Verdict(Enum):
    APPLIED = "applied"
    UNTRACKED = "untracked"
    """Part of the history, but about a file that hints show to be deleted later."""
    REJECTED = "rejected"
    """A duplicate, or from a lost fork. Nothing changed."""


@dataclass(slots=True)
class LiveFile:
    links: set[str]
    size: int = 0
    segments: list[Segment] = field(default_factory=list)
    """Cover every operation on this file."""
    written: int = 0
    """The bytes of all its writes. Where `size` is more, the file has holes."""


class FSM:
    """Tracks the live files of a history. A file's id (fnode) is the number of its create."""

    def __init__(self, hints: rpb.FSMHints) -> None:
        self.log = hints.log
        self.next_seq_no = 1
        self.next_checksum = 0
        """CRC-32C of the payloads of all accepted operations."""
        self.files: dict[int, LiveFile] = {}
        self.links: dict[str, int] = {}
        self.properties = {item.path: item.content for item in hints.properties}
        self.unread_segments = deque(hinted_segments(hints))
        self._uncreated = deque(node.fnode for node in hints.live_nodes)
        self._expect_hinted_segment()

    def apply(self, op: rpb.RecordedOp, payload: bytes, log: str, begin: int, end: int) -> Verdict:
        """Offer an operation found at [begin, end) of a log. `payload` is its bytes as written."""
        if not self._is_next(op) or self._conflicts(op):
            return Verdict.REJECTED
        verdict = self._change(op, log, begin, end)
        self.next_seq_no += 1
        self.next_checksum = google_crc32c.extend(self.next_checksum, payload)
        if self.unread_segments and self.unread_segments[0].last_seq_no < self.next_seq_no:
            self.unread_segments.popleft()
            self._expect_hinted_segment()
        return verdict

    def hints(self) -> rpb.FSMHints:
        return rpb.FSMHints(
            log=self.log,
            live_nodes=[
                rpb.FnodeSegments(
                    fnode=fnode, segments=[segment.to_hint(self.log) for segment in file.segments]
                )
                for fnode, file in sorted(self.files.items())
            ],
            properties=[
                rpb.Property(path=path, content=content)
                for path, content in sorted(self.properties.items())
            ],
        )

    def unwritten(self) -> dict[str, int]:
        """By path, how many bytes of each file at least were never written."""
        files = ((path, self.files[fnode]) for path, fnode in self.links.items())
        return {path: max(0, file.size - file.written) for path, file in files}

    def _expect_hinted_segment(self) -> None:
        if self.unread_segments:
            self.next_seq_no = self.unread_segments[0].first_seq_no
            self.next_checksum = self.unread_segments[0].first_checksum

    def _is_next(self, op: rpb.RecordedOp) -> bool:
        if self.unread_segments and op.author != self.unread_segments[0].author:
            return False
        if op.seq_no != self.next_seq_no or op.checksum != self.next_checksum:
            return False
        return not self._is_hinted_create(op) or op.HasField("create")

    def _is_hinted_create(self, op: rpb.RecordedOp) -> bool:
        return bool(self._uncreated) and self._uncreated[0] == op.seq_no

    def _conflicts(self, op: rpb.RecordedOp) -> bool:
        if op.HasField("create"):
            return op.create.path in self.links or op.create.path in self.properties
        if op.HasField("link"):
            return op.link.path in self.links or op.link.path in self.properties
        if op.HasField("unlink"):
            file = self.files.get(op.unlink.fnode)
            return file is not None and op.unlink.path not in file.links
        return op.HasField("property") and op.property.path in self.links

    def _change(self, op: rpb.RecordedOp, log: str, begin: int, end: int) -> Verdict:
        if op.HasField("create"):
            file = self._create(op)
        elif op.HasField("link"):
            file = self._link(op.link)
        elif op.HasField("unlink"):
            file = self._unlink(op.unlink)
        elif op.HasField("write"):
            file = self._write(op.write)
        else:
            if op.HasField("property"):
                self.properties[op.property.path] = op.property.content
            return Verdict.APPLIED
        if file is None:
            return Verdict.UNTRACKED
        last = file.segments[-1] if file.segments else None
        if last and last.author == op.author and last.log == log:
            last.last_seq_no, last.last_offset = op.seq_no, end
        else:
            segment = Segment(op.author, op.seq_no, begin, op.checksum, op.seq_no, end, log)
            file.segments.append(segment)
        return Verdict.APPLIED

    def _create(self, op: rpb.RecordedOp) -> LiveFile | None:
        if self._is_hinted_create(op):
            self._uncreated.popleft()
        elif self.unread_segments:
            # Even past the last hinted create: this file's unlink may lie between two segments,
            # where playback would miss it and bring the file back.
            return None
        self.links[op.create.path] = op.seq_no
        file = self.files[op.seq_no] = LiveFile({op.create.path})
        return file

    def _link(self, link: rpb.RecordedOp.Link) -> LiveFile | None:
        if file := self.files.get(link.fnode):
            file.links.add(link.path)
            self.links[link.path] = link.fnode
        return file

    def _unlink(self, link: rpb.RecordedOp.Link) -> LiveFile | None:
        if file := self.files.get(link.fnode):
            file.links.remove(link.path)
            del self.links[link.path]
            if not file.links:
                del self.files[link.fnode]
        return file

    def _write(self, write: rpb.RecordedOp.Write) -> LiveFile | None:
        file = self.files.get(write.fnode)
        if file and write.length:
            file.size = max(file.size, write.offset + write.length)
            file.written += write.length
        return file
