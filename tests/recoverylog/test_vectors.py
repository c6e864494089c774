import pytest
from google.protobuf import json_format

from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.hints import hints_from_bytes, hints_to_json
from gazette.recoverylog.memory import MemoryLog
from tests.recoverylog.helpers import Image, files_in
from tests.support.vectors import vector_cases, vector_path


@pytest.mark.parametrize("name", ["files", "tally"])
def test_plays_the_logs_that_go_recorded(name, tmp_path):
    log = MemoryLog(f"recovery/{name}")
    log.append(vector_path(f"recoverylog/{name}.log").read_bytes())
    cases = vector_cases(f"recoverylog/{name}.cases.jsonl")
    assert cases
    for case in cases:
        hints = hints_from_bytes(bytes.fromhex(case["hints_hex"]))
        fsm = log.replay(tmp_path, hints)
        assert {path[1:]: data.hex() for path, data in files_in(tmp_path).items()} == (
            case["files_hex"]
        )
        assert (fsm.next_seq_no, fsm.next_checksum) == (case["next_seq_no"], case["next_checksum"])
        assert fsm.hints() == json_format.ParseDict(case["hints_after"], rpb.FSMHints())
        assert Image(hints).play(log.content, chunk=1).playback.fsm.hints() == fsm.hints()


def test_writes_hints_byte_for_byte_as_go_stores_them():
    keys = vector_cases("recoverylog/tally.etcd.jsonl")
    [stored] = [bytes.fromhex(key["value_hex"]) for key in keys if "-hints/" in key["key"]]
    assert hints_to_json(hints_from_bytes(stored)) == stored
