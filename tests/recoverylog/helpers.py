from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.framing import frame
from gazette.recoverylog.fsm import FSM
from gazette.recoverylog.playback import CreateFile, Playback, WriteFile

LOG = "recovery/memory"


def files_in(directory):
    return {
        f"/{path.relative_to(directory)}": path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def overwrite(content, offset, data):
    if data:
        content.extend(bytes(max(0, offset - len(content))))
        content[offset : offset + len(data)] = data


def put(recorder, path, data):
    with recorder.atomic():
        recorder.create(path)
        recorder.write(path, 0, data)


def chain(*ops, author=7):
    """A log of correctly sequenced operations, with none of a recorder's checks."""
    fsm, content = FSM(rpb.FSMHints(log=LOG)), b""
    for fields in ops:
        op = rpb.RecordedOp(seq_no=fsm.next_seq_no, checksum=fsm.next_checksum, author=author)
        op.MergeFrom(rpb.RecordedOp(**fields))
        fsm.apply(op, op.SerializeToString(), LOG, 0, 0)
        content += frame(op.SerializeToString()) + b"x" * op.write.length
    return content


class Image:
    """Playback into memory."""

    def __init__(self, hints=None):
        self.playback = Playback(hints or rpb.FSMHints(log=LOG))
        self.contents = {}

    def feed(self, offset, data):
        for effect in self.playback.feed(offset, bytes(data)):
            if isinstance(effect, CreateFile):
                self.contents[effect.fnode] = bytearray()
            elif isinstance(effect, WriteFile):
                overwrite(self.contents[effect.fnode], effect.offset, effect.data)
            else:
                del self.contents[effect.fnode]

    def play(self, content, chunk=1 << 20):
        while (offset := self.playback.offset) < len(content) and not self.playback.stopped:
            self.feed(offset, content[offset : offset + chunk])
        self.playback.reach_head(len(content))
        return self

    def files(self):
        fsm = self.playback.fsm
        assert set(self.contents) == set(fsm.links.values())
        return {path: bytes(self.contents[fnode]) for path, fnode in fsm.links.items()}
