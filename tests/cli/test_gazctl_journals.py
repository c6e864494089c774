import contextlib
import json
import re
import socket

import pytest
from click.testing import CliRunner
from google.protobuf import text_format

from gazette.cli import common
from gazette.cli.gazctl import connection, main
from gazette.protocol import broker_pb2 as pb
from gazette.rpc.loops import LoopThread
from tests.support.dev import in_process_dev
from tests.support.vectors import vector_path
from tests.support.waiting import wait_until


def specs(directory, *names):
    return f"""\
name: {directory}/
replication: 1
labels: [{{name: team, value: ads}}]
fragment: {{length: 1MiB, compression_codec: gzip, stores: ["file:///"], refresh_interval: 5m}}
children:
""" + "".join(f"- name: {directory}/{name}\n" for name in names)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with contextlib.closing(LoopThread()) as thread:
        stack = contextlib.AsyncExitStack()
        running = in_process_dev(tmp_path_factory.mktemp("dev"))
        yield thread.call(stack.enter_async_context(running)).broker_endpoint
        thread.call(stack.aclose())


@pytest.fixture
def gazctl(address, monkeypatch):
    # The commands run inside pytest's process, whose logging is not theirs to replace.
    monkeypatch.setattr(common, "configure_logging", lambda *_: None)

    def invoke(*args, stdin=None, status=0):
        env = {"BROKER_ADDRESS": address}
        result = CliRunner().invoke(main, args, input=stdin, env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return invoke


def names(gazctl, directory):
    return gazctl("journals", "list", "-l", f"prefix={directory}/").split()[1:]


def supported(name):
    """A vector less the two fields that our broker refuses, since it does not honour them."""
    text = vector_path(f"gazctl/{name}").read_text()
    text = re.sub(r"(?m)^ *(max_append_rate|path_postfix_template): .*\n", "", text)
    return re.sub(r'"day=\{\{.*?\}\}"', '""', text).replace('"4194304"', '"0"')


def test_reproduces_what_go_lists(gazctl):
    gazctl("journals", "apply", stdin=supported("journals.yaml"))
    for name, selector in [("list", "prefix=orchard/"), ("list-pears", "fruit=pear")]:
        listed = gazctl("journals", "list", "-l", selector, "-o", "yaml")
        expected = supported(f"{name}.yaml")
        assert re.sub(r"revision: \d+", "revision: 4", listed) == expected

        listed = json.loads(gazctl("journals", "list", "-l", selector, "-o", "json"))
        expected = json.loads(supported(f"{name}.json"))
        assert [j["spec"] for j in listed["journals"]] == [j["spec"] for j in expected["journals"]]


def test_a_listing_can_be_edited_and_applied_but_only_once(gazctl):
    assert "2 changes" in gazctl("journals", "apply", stdin=specs("edit", "a", "b"))
    listed = gazctl("journals", "list", "-l", "prefix=edit/", "-o", "yaml")
    edited = listed.replace("- name: edit/a\n", "- name: edit/a\n  delete: true\n")
    gazctl("journals", "apply", stdin=edited)
    assert names(gazctl, "edit") == ["edit/b"]
    assert "current revisions" in gazctl("journals", "apply", stdin=edited, status=1)


def test_the_table_shows_the_columns_asked_for(gazctl):
    gazctl("journals", "apply", stdin=specs("table", "a"))
    arguments = ["-l", "name=table/a", "--rf", "-p", "-r", "--stores", "-L", "team", "-L", "tier"]

    def assigned():
        rows = [line.split() for line in gazctl("journals", "list", *arguments).splitlines()]
        return rows[1][2] != "<none>" and rows

    titles, row = wait_until(assigned)
    listed = gazctl("journals", "list", "-l", "name=table/a", "-o", "proto")
    primary = text_format.Parse(listed, pb.ListResponse()).journals[0].route.members[0].suffix
    assert titles == ["Name", "RF", "Primary", "Replicas", "Stores", "team", "tier"]
    assert row == ["table/a", "1", primary, "file:///", "ads", "<none>"]


def test_a_dry_run_prints_the_request_and_changes_nothing(gazctl):
    printed = gazctl("journals", "apply", "--dry-run", stdin=specs("dry", "a"))
    assert text_format.Parse(printed, pb.ApplyRequest()).changes[0].upsert.name == "dry/a"
    assert names(gazctl, "dry") == []


def test_one_transaction_is_all_or_nothing_and_several_say_how_far_they_got(gazctl):
    gazctl("journals", "apply", stdin=specs("part", "c"))
    clashing = specs("part", "a", "b", "c")
    gazctl("journals", "apply", stdin=clashing, status=1)
    assert names(gazctl, "part") == ["part/c"]
    error = gazctl("journals", "apply", "--max-txn-size", "2", stdin=clashing, status=1)
    assert "applied 2 of 3 changes, through part/b" in error
    assert names(gazctl, "part") == ["part/a", "part/b", "part/c"]


def test_a_bad_file_is_one_line_and_applies_nothing(gazctl, tmp_path):
    path = tmp_path / "bad.yaml"
    assert f"cannot read {path}" in gazctl("journals", "apply", "--specs", str(path), status=1)
    path.write_text(specs("bad", "a", "b") + "  replication: 7\n")
    error = gazctl("journals", "apply", "--specs", str(path), status=1)
    assert error == f"Error: {path}:8: replication: must be from 1 to 5, not 7 (journal bad/b)\n"
    assert names(gazctl, "bad") == []


@pytest.mark.parametrize("position", [0, 1, 2])
def test_the_address_may_stand_anywhere_and_is_named_if_unreachable(gazctl, position, monkeypatch):
    monkeypatch.setattr(connection, "_PATIENCE_SECONDS", 0)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        arguments = ["journals", "list"]
        arguments[position:position] = ["--broker.address", address]
        error = gazctl(*arguments, status=1)
    assert error.endswith(f"{address}: cannot connect (connection refused)\n")
    assert error.count("\n") == 1
