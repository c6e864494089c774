import itertools

import numpy as np
import pytest

from gazette.message import uuids
from gazette.message.partitions import Partitions
from gazette.message.topic import Topic
from tests.message.helpers import JOURNAL, Reader, line
from tests.support.vectors import vector_cases


def test_uuids_match_go():
    cases = vector_cases("uuids.jsonl")
    texts = np.frombuffer("".join(case["uuid"] for case in cases).encode(), np.uint8)
    for case, parsed in zip(cases, uuids.parse_stamps(texts.reshape(-1, 36)).T, strict=True):
        clock, producer, flags = stamp = case["clock"], int(case["producer"], 16), case["flags"]
        assert str(uuids.build_uuid(*stamp)) == case["uuid"]
        assert uuids.format_stamps(clock, 1, producer, flags).tobytes() == case["uuid"].encode()
        expected = stamp if flags <= uuids.ACK else uuids.UNSTAMPED
        assert uuids.parse_stamp(case["uuid"]) == tuple(parsed.tolist()) == expected
        if "unix_nanos" in case:
            assert uuids.clock_at(case["unix_nanos"]) + case["ticks"] * uuids.TICK == clock


@pytest.mark.parametrize("mapping", ["modulo", "rendezvous"])
def test_mappings_match_go(mapping):
    for group in vector_cases("mappings.jsonl"):
        partitions = Partitions(Topic("any", dict, key="k", mapping=mapping), group["partitions"])
        keys = [bytes.fromhex(case["key_hex"]) for case in group["cases"]]
        expected = [partitions.journals.index(case[mapping]) for case in group["cases"]]
        assert [partitions.index_for_key(key) for key in keys] == expected
        assert partitions.indexes_for_keys(keys * 2) == expected * 2


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("ring", "chunk"), [(0, 50), (1200, 130), (1 << 20, 60), (0, 1 << 20)])
def test_sequencer_matches_go(ring, chunk, restart):
    for case in vector_cases("sequencer.jsonl"):
        ids = [int(text, 16) for text in case["producers"]]
        # Go takes unknown flags for OUTSIDE. To us they mark data, so they are written as that.
        lines = [
            line(None if who is None else ids[who], clock, flags if flags <= uuids.ACK else 0)
            for _, who, clock, flags in case["messages"]
        ]
        # Go's messages are too short to hold a UUID as text, so ours lie at other offsets.
        ours = [0, *itertools.accumulate(map(len, lines))]
        offset_of = {-1: -1, **{m[0]: at for m, at in zip(case["messages"], ours, strict=False)}}
        acks = {offset for offset, _, _, flags in case["messages"] if flags == uuids.ACK}

        reader = Reader(b"".join(lines), ring=ring, chunk=chunk)
        if restart:
            reader.run(ours[case["restart_at"]]).restart()
        reader.run()

        assert reader.begins == [offset_of[at] for at in case["yields"] if at not in acks], case
        final = {ids[who]: (last_ack, offset_of[begin]) for who, last_ack, begin in case["final"]}
        assert reader.producers == final, case
        assert reader.sequencer.read_through() == {JOURNAL: ours[-1]}
