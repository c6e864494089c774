"""Recovery logs, played into a real folder, and their hints."""

import io
import os
from contextlib import contextmanager

import google_crc32c

from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.framing import MAGIC, frame
from gazette.recoverylog.hints import hints_from_bytes, hints_to_json
from gazette.recoverylog.memory import MemoryLog
from gazette.recoverylog.playback import Playback
from gazette.recoverylog.staging import StagedFiles
from tests.fuzz.target import (
    Refusal,
    Target,
    cut,
    number,
    replaced,
    scratch_folder,
    script_of,
    words,
)

Op = rpb.RecordedOp
NAME = "recovery/memory"
SCRIPTS = [
    b"create /a\nwrite 1 0 5 hello\nlink 1 /b/c\nunlink 1 /a\nproperty /ID x\nwrite 1 2 2 LL",
    b"create /a\njunk f3\nwrite 1 1000000000000 1 x\ncreate /b\nunlink 3 /b",
    b"create /a\nwrite 1 0 9000000000000 x",
    b"create /../outside\n",
    b"create /" + b"n" * 255,
    b"create /a\nlink 1 /a/b\nproperty /.fnodes/1 x",
]


def log_of(script):
    """Operations with sound sequence numbers and checksums, which a fuzzer could not guess."""
    log, seq_no, checksum = b"", 1, 0
    for fields in script_of(script):
        texts, tail = [field.decode(errors="replace") for field in fields], b""
        match fields:
            case [b"create", _]:
                op = Op(create=Op.Create(path=texts[1]))
            case [b"link" | b"unlink", fnode, _]:
                op = Op(**{texts[0]: Op.Link(fnode=number(fnode), path=texts[2])})
            case [b"property", _, _]:
                op = Op(property=rpb.Property(path=texts[1], content=texts[2]))
            case [b"write", fnode, offset, length, tail]:
                op = Op(write=Op.Write(fnode=number(fnode), offset=number(offset)))
                op.write.length = number(length)
            case _:
                log += b"".join(fields[1:])
                continue
        op.seq_no, op.checksum, op.author = seq_no, checksum, 7
        payload = op.SerializeToString()
        log += frame(payload) + tail
        seq_no, checksum = seq_no + 1, google_crc32c.extend(checksum, payload)
    return log


@contextmanager
def confined_to(folder):
    """Fails before a write outside the folder, so that a finding does no harm."""

    def guard(call, paths):
        def guarded(*arguments, **options):
            if options.get("dir_fd") is None:
                for path in arguments[:paths]:
                    assert f"{os.path.abspath(path)}/".startswith(f"{folder}/"), (
                        f"{path} is outside"
                    )
            return call(*arguments, **options)

        return guarded

    with (
        replaced(os, mkdir=guard(os.mkdir, 1), open=guard(os.open, 1), link=guard(os.link, 2)),
        replaced(io, open=guard(io.open, 1)),
    ):
        yield


def play(pieces, hints):
    """The size, head and tail of each file, or None if the log is refused."""
    with scratch_folder() as outer:
        folder, end = outer / "shard", 0
        with Refusal() as refused, confined_to(folder):
            playback, files = Playback(hints), StagedFiles(folder)
            files.prepare()
            for piece in pieces:
                begin, end = end, end + len(piece)  # A piece may write before it is refused.
                if playback.log == NAME and playback.offset < end:
                    files.apply(playback.feed(begin, piece))
            playback.reach_head(end)
            files.lay_out(playback.fsm)
        assert set(outer.iterdir()) <= {folder}
        found = [path for path in folder.rglob("*") if path.is_file()]
        # The least that takes a block is a folder, whose name needs two bytes of the log.
        assert sum(path.stat().st_blocks * 512 for path in found) <= 4096 * end
        return None if refused else {str(p.relative_to(folder)): sample(p) for p in found}


def sample(path):
    with path.open("rb") as file:
        size = path.stat().st_size
        return size, file.read(4096), os.pread(file.fileno(), 4096, max(0, size - 4096))


def check_log(log):
    whole = play([log], rpb.FSMHints(log=NAME))
    assert play(cut(log, log[-2:]), rpb.FSMHints(log=NAME)) == whole
    return whole is not None


def check_hints(data):
    with Refusal() as refused:
        hints = hints_from_bytes(data)
    if refused:
        return False
    hints.DiscardUnknownFields()
    assert hints_from_bytes(hints_to_json(hints)) == hints
    return play([log_of(SCRIPTS[0])], hints) is not None


def hint_seeds():
    log = MemoryLog(NAME)
    log.append(log_of(SCRIPTS[0]))
    with scratch_folder() as folder:
        hints = log.replay(folder).hints()
    return [hints_to_json(hints), hints.SerializeToString()]


PATHS = (*words("/.. // /. /.fnodes \\"), b"n" * 64, b"/d" * 32)
TARGETS = [
    Target("log-bytes", check_log, lambda: map(log_of, SCRIPTS), (MAGIC, *PATHS)),
    Target(
        "log-operations",
        lambda script: check_log(log_of(script)),
        lambda: SCRIPTS,
        (*PATHS, *words("9223372036854775806 -1 4294967296")),
    ),
    Target("log-hints", check_hints, hint_seeds, words(r'"log": null -1 1e400 \ud800 [[ "NaN"')),
]
