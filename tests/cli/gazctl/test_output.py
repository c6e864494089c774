import json

import pytest
from google.protobuf.json_format import ParseDict

from gazette.cli.gazctl.output import format_json, format_table
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.consumer_pb2 import ReplicaStatus
from tests.support.vectors import vector_path


@pytest.mark.parametrize("name", ["list", "list-pears"])
def test_json_is_what_go_prints(name):
    expected = vector_path(f"gazctl/{name}.json").read_text()
    assert format_json(ParseDict(json.loads(expected), pb.ListResponse())) == expected


def test_a_table_lines_up_wide_characters():
    table = format_table(["Name", "RF"], [["雪雪雪", "1"], ["a", "2"]])
    assert table.splitlines() == ["Name    RF", "雪雪雪  1", "a       2"]


def test_a_map_is_an_object():
    status = ReplicaStatus(stopped_at={"a/b": 7})
    assert json.loads(format_json(status))["stopped_at"] == {"a/b": "7"}
