"""journals append and read."""

import base64
import json
import os
import pty
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

from gazette.message import uuids
from gazette.message.mappings import Modulo, Rendezvous
from tests.support.fragments import put_fragment
from tests.support.waiting import DEADLINE, wait_until


def read(gazctl, journal, *flags):
    result = gazctl.result(f"journals read -l name={journal}", *flags)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout_bytes


def frame(payload):
    return b"\x66\x33\x93\x36" + struct.pack("<I", len(payload)) + payload


def line(text, tick, flags, producer=1 << 40):
    uuid = uuids.format_stamp(uuids.clock_at(0) + tick * uuids.TICK, producer, flags)
    return b'{"uuid":"%s","text":"%s"}\n' % (uuid, text)


def test_unframed_input_is_one_append_of_the_very_bytes(gazctl):
    gazctl.create("whole", "a", "b")
    content = b"\xef\xbb\xbf" + os.urandom(3 << 20)
    Path("input").write_bytes(content)
    gazctl("journals append -l prefix=whole/ -i input")
    assert sorted(read(gazctl, f"whole/{name}") for name in "ab") == [b"", content]


@pytest.mark.parametrize("mapping", [Modulo, Rendezvous])
@pytest.mark.parametrize("keys", ["lines", "base64", "fixed"])
def test_keys_choose_the_journal_and_are_not_appended(gazctl, mapping, keys):
    directory = f"{mapping.__name__}-{keys}"
    gazctl.create(directory, "a", "b", "c")
    journals = [f"{directory}/{name}" for name in "abc"]
    expected, content = dict.fromkeys(journals, b""), b""
    for number in range(60):
        key = b"user-%d" % number
        record = frame(b"\n%d" % number) if keys == "fixed" else b"record %d\n" % number
        framed = {"lines": key + b"\r\n", "base64": base64.b64encode(key) + b"\n"}
        content += framed.get(keys, frame(key)) + record
        expected[journals[mapping(journals).index(key)]] += record
    flags = {"lines": "-f lines", "base64": "-f lines --base64", "fixed": "-f fixed"}[keys]
    gazctl(f"journals append -l prefix={directory}/ {flags} -m {mapping.__name__}", stdin=content)
    assert {journal: read(gazctl, journal) for journal in journals} == expected


def test_random_lines_are_each_appended_once_and_whole(gazctl):
    gazctl.create("spread", "a", "b")
    lines = [b"%d %s\n" % (number, b"x" * 100) for number in range(20_000)]
    gazctl("journals append -l prefix=spread/ -f lines", stdin=b"".join(lines)[:-1])
    parts = [read(gazctl, f"spread/{name}").splitlines(keepends=True) for name in "ab"]
    assert all(parts)
    assert sorted(parts[0] + parts[1]) == sorted(lines)


def test_direct_keys_name_the_journal_even_after_a_byte_order_mark(gazctl):
    gazctl.create("direct", "a", "b")
    content = "\ufeffdirect/b\r\n1\ndirect/a\n2\ndirect/b\n3\n\n"
    gazctl("journals append -l prefix=direct/ -f lines -m direct", stdin=content)
    assert (read(gazctl, "direct/a"), read(gazctl, "direct/b")) == (b"2\n", b"1\n3\n")


@pytest.mark.parametrize(
    ("name", "flags", "content", "problem", "appended"),
    [
        ("odd", "-f lines -m modulo", b"k\n1\nk\n", "no record after it", b"1\n"),
        ("stray", "-f lines -m direct", b"other/a\n1\n", "'other/a' is not among", b""),
        ("b64", "-f lines -m modulo --base64", b"a!\n1\n", "'a!' is not base64", b""),
        ("cut", "-f fixed", frame(b"1") + frame(b"22")[:-1], "frame 2: is cut short", frame(b"1")),
        ("text", "-f fixed", frame(b"1") + b"hello", "frame 2: does not begin", frame(b"1")),
        ("wide", "-f lines", "a\n".encode("utf-16"), "UTF-16", b""),
    ],
)
def test_bad_input_says_how_far_it_got(gazctl, name, flags, content, problem, appended):
    gazctl.create(name, "a")
    error = gazctl(f"journals append -l prefix={name}/ {flags}", stdin=content, status=1)
    assert problem in error
    assert f"Appended the first {int(bool(appended))} record" in error
    assert read(gazctl, f"{name}/a") == appended


def test_an_append_needs_a_journal_and_flags_that_fit(gazctl):
    assert "no journal matches" in gazctl("journals append -l name=ab/sent", stdin="x", status=1)
    assert "needs --framing" in gazctl("journals append -l team -m modulo", status=2)
    assert "--base64 needs" in gazctl("journals append -l team -f lines --base64", status=2)
    assert "absent: No such file" in gazctl("journals append -l team -i absent", status=1)


def test_saved_offsets_make_each_run_read_only_what_is_new(gazctl, cluster):
    gazctl.create("resume", "a", "b")
    command = "journals read -l prefix=resume/ --offsets at.json --offsets-out at.json"
    cluster.append("resume/a", b"one\n")
    assert gazctl(command) == "one\n"
    cluster.append("resume/b", b"three\n")
    cluster.append("resume/a", b"two\n")
    assert gazctl(command, "-o", "out") == ""
    assert Path("out").read_text() == "two\nthree\n"
    assert json.loads(Path("at.json").read_text()) == {"resume/a": 8, "resume/b": 6}
    assert json.loads(Path("at.json.previous").read_text()) == {"resume/a": 4, "resume/b": 0}
    assert gazctl(command) == ""


def test_tail_yields_to_given_offsets(gazctl, cluster):
    gazctl.create("tail", "a", "b")
    cluster.append("tail/a", b"old a\n")
    cluster.append("tail/b", b"old b\n")
    Path("in.json").write_bytes(b'\xef\xbb\xbf{"tail/b": 4}\r\n')
    flags = "--tail --offsets in.json --offsets-out out.json"
    assert gazctl(f"journals read -l prefix=tail/ {flags}") == "b\n"
    assert json.loads(Path("out.json").read_text()) == {"tail/a": 6, "tail/b": 6}


@pytest.mark.parametrize("content", ["", "[1]", '{"a/b": "7"}', '{"a/b": -2}'])
def test_bad_offsets_are_refused_before_the_output_is_touched(gazctl, content):
    Path("at.json").write_text(content)
    Path("out").write_text("kept")
    assert "at.json: " in gazctl("journals read -l team --offsets at.json -o out", status=1)
    assert Path("out").read_text() == "kept"


def test_stored_fragments_can_be_skipped_by_age_or_read_from_their_folder(gazctl, cluster):
    gazctl.create("aged", "a", fragment="length: 1024")
    parts = [b"a" * 1500, b"b" * 1500, b"c"]
    for part in parts:
        cluster.append("aged/a", part)
    cluster.stored("aged/a", 2)
    assert read(gazctl, "aged/a", "--from", int(time.time()) + 100) == b"c"
    assert read(gazctl, "aged/a", "--from", 1, "--file-root", cluster.file_root) == b"".join(parts)
    assert "aged/a" in gazctl("journals read -l name=aged/a --file-root .", status=1)


def test_a_committed_read_drops_duplicates_acks_and_what_was_not_committed(gazctl, cluster):
    gazctl.create("txn", "a")
    kept = [line(b"first", 1, uuids.CONTINUE), b'{"text":"by hand"}\n', b"not json\n"]
    aborted = line(b"aborted", 3, uuids.CONTINUE) + line(b"", 2, uuids.ACK)
    content = kept[0] * 2 + line(b"", 2, uuids.ACK) + aborted + kept[1] + kept[2]
    cluster.append("txn/a", content + line(b"open", 4, uuids.CONTINUE))
    assert read(gazctl, "txn/a", "--committed") == b"".join(kept)
    assert b"aborted" in read(gazctl, "txn/a")
    refusal = gazctl("journals read -l name=txn/a --committed --offsets-out at", status=2)
    assert "cannot save offsets" in refusal


def test_a_committed_read_needs_a_framing(gazctl, cluster):
    gazctl.create("opaque", "a", content_type="image/png")
    cluster.append("opaque/a", b"x")
    assert "content-type" in gazctl("journals read -l name=opaque/a --committed", status=1)


def test_a_blocking_read_follows_new_journals_and_keeps_appends_whole(gazctl, cluster):
    gazctl.create("follow", "a", "b")
    blocks = [name.encode() * (3 << 20) + b"\n" for name in "abc"]
    cluster.append("follow/a", blocks[0])
    cluster.append("follow/b", blocks[1])
    with gazctl.process("journals read -l prefix=follow/ -b -o out --offsets-out at") as reader:
        wait_until(lambda: Path("out").exists() and Path("out").stat().st_size)
        gazctl.create("follow", "c")
        cluster.append("follow/c", blocks[2])
        wait_until(lambda: Path("out").stat().st_size == sum(map(len, blocks)))
        reader.send_signal(signal.SIGINT)
        assert reader.wait(DEADLINE) == 0
    assert sorted(Path("out").read_bytes().splitlines(keepends=True)) == blocks
    assert json.loads(Path("at").read_text()) == {f"follow/{n}": len(blocks[0]) for n in "abc"}


def test_a_closed_pipe_is_no_error_and_saves_no_offsets(gazctl, cluster):
    gazctl.create("piped", "a")
    cluster.append("piped/a", b"x" * (2 << 20))
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with gazctl.process("journals read -l name=piped/a --offsets-out at", **streams) as reader:
        assert reader.stdout.read(1) == b"x"
        reader.stdout.close()
        assert (reader.stderr.read(), reader.wait(DEADLINE)) == (b"", 0)
    assert not Path("at").exists()


def test_a_pipe_is_appended_as_it_arrives_with_progress_on_a_terminal(gazctl, monkeypatch):
    gazctl.create("live", "a")
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    command = "journals append -l name=live/a -f lines"
    with gazctl.process(command, stdin=subprocess.PIPE, stderr=terminal) as appender:
        os.close(terminal)
        appender.stdin.write(b"one\ntw")
        appender.stdin.flush()
        shown = b""
        while b"Appending" not in shown:
            shown += os.read(screen, 4096)
        assert wait_until(lambda: read(gazctl, "live/a")) == b"one\n"
        appender.send_signal(signal.SIGINT)
        with pytest.raises((OSError, EOFError)):  # The terminal closes as the process ends.
            while os.read(screen, 4096):
                pass
            raise EOFError
        assert appender.wait(DEADLINE) == 1
    os.close(screen)
    assert read(gazctl, "live/a") == b"one\n"


def test_a_watch_lists_again_after_a_change(gazctl):
    gazctl.create("watch", "a")
    command = "journals list --watch -o json -l prefix=watch/"
    with gazctl.process(command, stdout=subprocess.PIPE) as watcher:
        assert len(json.loads(watcher.stdout.readline())["journals"]) == 1
        gazctl.create("watch", "b")
        assert len(json.loads(watcher.stdout.readline())["journals"]) == 2
        watcher.terminate()
        assert watcher.wait(DEADLINE) == 0


def test_an_offset_that_has_been_pruned_is_an_error_unless_gaps_are_allowed(gazctl, cluster):
    put_fragment(cluster.file_root, "gappy/a", 8, b"left\n")
    gazctl.create("gappy", "a")
    Path("at.json").write_text('{"gappy/a": 0}')
    assert read(gazctl, "gappy/a") == b"left\n"
    refusal = gazctl("journals read -l name=gappy/a --offsets at.json", status=1)
    assert "no longer holds offsets 0 to 8" in refusal
    assert read(gazctl, "gappy/a", "--offsets", "at.json", "--allow-gaps") == b"left\n"
