import json
import re
import socket
from pathlib import Path

import pytest
from google.protobuf import text_format

from gazette.cli.gazctl import connection
from gazette.errors import Unauthorized
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from tests.cli.gazctl.harness import editor, specs
from tests.support.vectors import vector_path
from tests.support.waiting import wait_until


def names(gazctl, directory):
    return gazctl("journals", "list", "-l", f"prefix={directory}/").split()[1:]


def vector(name):
    return vector_path(f"gazctl/{name}").read_text()


def test_reproduces_what_go_lists(gazctl):
    gazctl("journals", "apply", stdin=vector("journals.yaml"))
    for name, selector in [("list", "prefix=orchard/"), ("list-pears", "fruit=pear")]:
        listed = gazctl("journals", "list", "-l", selector, "-o", "yaml")
        expected = vector(f"{name}.yaml")
        assert re.sub(r"revision: \d+", "revision: 4", listed) == expected

        listed = json.loads(gazctl("journals", "list", "-l", selector, "-o", "json"))
        expected = json.loads(vector(f"{name}.json"))
        assert [j["spec"] for j in listed["journals"]] == [j["spec"] for j in expected["journals"]]
        assert list(listed) == list(expected)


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


def test_a_transaction_too_large_for_etcd_names_the_flag_that_splits_it(gazctl):
    many = specs("many", *range(130))
    assert "--max-txn-size" in gazctl("journals apply", stdin=many, status=1)
    assert names(gazctl, "many") == []


def test_an_edit_applies_only_the_entries_that_changed(gazctl, monkeypatch):
    gazctl.create("editor", "a", "b")
    editor(monkeypatch, r"s|^- name: editor/b|&\n  flags: o_rdonly|")
    assert "Applied 1 change " in gazctl("journals edit -l prefix=editor/")
    listed = json.loads(gazctl("journals list -l prefix=editor/ -o json"))["journals"]
    assert [journal["spec"]["flags"] for journal in listed] == [0, 1]
    assert not list(Path().glob("gazctl-*"))


def test_an_invalid_edit_is_reopened_with_its_problem(gazctl, monkeypatch):
    gazctl.create("reopen", "a")
    seen = editor(monkeypatch, "s/GZIP/GZAP/", "s/: GZAP/: snappy/")
    gazctl("journals edit -l prefix=reopen/")
    lines = seen()[1].splitlines()
    line = re.search(r"yaml:(\d+): fragment.compression_codec: .*did you mean GZIP", lines[0])[1]
    assert lines[int(line) - 1].endswith("GZAP")
    assert "SNAPPY" in gazctl("journals list -l prefix=reopen/ -o yaml")


@pytest.mark.parametrize(("name", "script"), [("same", ""), ("empty", "d"), ("note", "1s/$/ Hm./")])
def test_an_unchanged_or_empty_edit_is_cancelled(gazctl, monkeypatch, name, script):
    gazctl.create(name, "a")
    before = gazctl(f"journals list -l prefix={name}/ -o yaml")
    editor(monkeypatch, script)
    assert "Cancelled" in gazctl(f"journals edit -l prefix={name}/")
    assert gazctl(f"journals list -l prefix={name}/ -o yaml") == before


@pytest.mark.parametrize(
    ("name", "script"), [("invalid", "s/GZIP/GZAP/"), ("stale", "s/^revision: .*/revision: 1/")]
)
def test_edits_that_cannot_be_applied_are_kept(gazctl, monkeypatch, name, script):
    gazctl.create(name, "a")
    editor(monkeypatch, script + ";s/value: ads/value: my-work/")
    error = gazctl(f"journals edit -l prefix={name}/", status=1)
    assert "my-work" in Path(re.search("Your edits are in (.*)", error)[1]).read_text()


def test_an_editor_that_is_missing_is_named(gazctl, monkeypatch):
    gazctl.create("no-editor", "a")
    monkeypatch.setenv("EDITOR", "./absent")
    assert "cannot run the editor './absent'" in gazctl(
        "journals edit -l prefix=no-editor/", status=1
    )


def test_a_conflict_is_reported_even_if_the_revisions_cannot_be_listed(gazctl, monkeypatch):
    async def refuse(*arguments):
        raise Unauthorized("this token may not list")

    gazctl.create("unlisted", "a")
    monkeypatch.setattr(JournalClient, "list", refuse)
    error = gazctl("journals apply", stdin=specs("unlisted", "a"), status=1)
    assert "revision" in error and "may not list" not in error
