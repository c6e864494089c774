import json

import pytest

from gazette.errors import DataError
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.hints import hinted_segments, hints_from_bytes, hints_to_json
from gazette.recoverylog.segments import Segment, union


def run(first, last, begin=None, end=None, *, author=1, log="a/log", checksum=None):
    begin = first * 10 if begin is None else begin
    end = last * 10 + 10 if end is None else end
    return Segment(author, first, begin, checksum or first, last, end, log)


def hints_of(*nodes):
    return rpb.FSMHints(
        log="a/log",
        live_nodes=[{"fnode": fnode, "segments": [s.to_hint("a/log")]} for fnode, s in nodes],
    )


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ([run(1, 5), run(3, 9)], [run(1, 9)]),
        ([run(1, 9), run(3, 4), run(10, 11)], [run(1, 11)]),
        ([run(1, 2), run(4, 5)], [run(1, 2), run(4, 5)]),
        ([run(1, 2), run(3, 5, author=2)], [run(1, 2), run(3, 5, author=2)]),
        ([run(1, 2), run(3, 5, 0, log="b/log")], [run(1, 2), run(3, 5, 0, log="b/log")]),
        ([run(2, 5, begin=3), run(2, 4, begin=15)], [run(2, 5, begin=15)]),
        ([run(1, 5), run(3, 5, end=0)], [run(1, 5)]),
        ([run(1, 5), run(3, 7, end=0)], [run(1, 7, end=0)]),
    ],
)
def test_union_merges_in_any_order(segments, expected):
    assert union(segments) == union(reversed(segments)) == expected


@pytest.mark.parametrize(
    ("segments", "complaint"),
    [
        ([run(1, 2, author=0)], "no author"),
        ([run(3, 2)], "sequence numbers"),
        ([run(1, 2, 10, 10)], "impossible offsets"),
        ([run(1, 2, 25), run(4, 5, 20)], "begin in the opposite order"),
        ([run(1, 2, end=99), run(4, 5)], "end in the opposite order"),
        ([run(1, 2, end=0), run(4, 5)], "unknown"),
        ([run(1, 2, end=0), run(4, 5, end=0, log="b/log")], "unknown"),
        ([run(1, 2), run(1, 3, checksum=9)], "different checksums"),
        ([run(1, 4), run(4, 5, author=2)], "overlap"),
    ],
)
def test_union_refuses_segments_of_no_single_history(segments, complaint):
    with pytest.raises(DataError, match=complaint):
        union(segments)


def test_json_has_bare_numbers_no_zeros_and_null_for_empty_lists():
    hints = hints_of((2**60 + 1, Segment(2**32 - 1, 2**60 + 1, 0, 5, 2**60 + 3, 0, "a/log")))
    segment = {
        "author": 2**32 - 1,
        "first_seq_no": 2**60 + 1,
        "first_checksum": 5,
        "last_seq_no": 2**60 + 3,
    }
    assert json.loads(hints_to_json(hints)) == {
        "log": "a/log",
        "live_nodes": [{"fnode": 2**60 + 1, "segments": [segment]}],
        "properties": None,
    }
    assert hints_from_bytes(hints_to_json(hints)) == hints
    assert hints_from_bytes(hints.SerializeToString()) == hints


@pytest.mark.parametrize("raw", [b"{", b'{"log": 3}', b"\xff\xff", b'{"log": "\xff"}'])
def test_undecodable_hints_are_a_data_error(raw):
    with pytest.raises(DataError, match="cannot be decoded"):
        hints_from_bytes(raw)


@pytest.mark.parametrize(
    "hints",
    [
        hints_of((4, run(4, 5)), (2, run(2, 3))),
        hints_of((2, run(3, 4))),
        hints_of((2, run(2, 3, log="b/log"))),
    ],
)
def test_impossible_hints_name_their_log(hints):
    with pytest.raises(DataError, match="hints of recovery log 'a/log' are damaged"):
        hinted_segments(hints)
