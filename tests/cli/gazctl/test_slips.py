"""An operator's slips, which must lose nothing."""

import re
from pathlib import Path

import pytest

from gazette.broker import upkeep
from gazette.cli.gazctl.restored import describe
from gazette.errors import DataError, InvalidInput
from gazette.protocol import journal_yaml, shard_yaml
from gazette.recoverylog.memory import MemoryLog
from tests.cli.gazctl.harness import specs
from tests.store.test_rocksdb_torn_wal import commit


@pytest.mark.parametrize(
    "command",
    ["journals prune", "journals reset-head", "journals append", "shards prune", "shards unassign"],
)
def test_an_unset_variable_does_not_select_everything(gazctl, command):
    assert "is empty" in gazctl(command, "-l", "", status=2)


def test_shards_are_looked_for_where_consumers_listen_by_default(offline):
    assert re.search(r"\[shards\.Consumer\][^[]*Address = \S+:8081", offline("print-config"))


def test_a_read_does_not_overwrite_its_offsets(gazctl):
    Path("at.json").write_text("{}")
    error = gazctl("journals read -l name --offsets at.json -o ./at.json", status=2)
    assert "overwrite" in error and Path("at.json").read_text() == "{}"


def test_wrong_revisions_are_named_by_a_refusal_and_by_a_dry_run(gazctl):
    gazctl("journals apply", stdin=specs("stale", "old"))
    document = specs("stale", "new", "old") + "- {name: stale/gone, delete: true, revision: 9}"
    rehearsal = gazctl.result("journals apply --dry-run", stdin=document).stderr
    for text in rehearsal, gazctl("journals apply", stdin=document, status=1):
        assert re.search(r"stale/old is at revision \d+, but its entry has no revision", text)
        assert "stale/gone does not exist" in text and "stale/new" not in text


def test_pruning_a_journal_spares_another_below_it(gazctl, cluster, monkeypatch):
    monkeypatch.setattr(upkeep, "is_nested", lambda *_: False)  # As a Go broker.
    gazctl.create("nest/outer", "inner", fragment="length: 1024")
    for _ in range(2):
        cluster.append("nest/outer/inner", b"x" * 2000)
    cluster.stored("nest/outer/inner", 1)
    gazctl.create("nest", "outer", fragment="length: 1024, retention: 1ns")
    cluster.stored("nest/outer", 1)
    done = gazctl("journals prune -l name=nest/outer --file-root", cluster.file_root)
    assert done.startswith("Deleted 0 ") and any((cluster.file_root / "nest/outer/inner").iterdir())


def test_a_restored_database_whose_wal_is_damaged_does_not_pass(tmp_path):
    commit(log := MemoryLog(), tmp_path / "primary", "key")
    log.replay(restored := tmp_path / "restored")
    (wal,) = restored.glob("*.log")
    wal.write_bytes(wal.read_bytes().replace(b"key", b"KEY"))
    with pytest.raises(DataError, match="does not open"):
        describe(restored)


@pytest.mark.parametrize(
    ("retention", "problem"), [("604800000", "needs a unit"), ("0", "0 would inherit")]
)
def test_a_retention_that_would_prune_by_surprise_is_refused(retention, problem):
    document = specs("kept", "a", fragment="length: 1024, retention: 7d")
    document += f"  fragment: {{retention: {retention}}}"
    with pytest.raises(InvalidInput, match=rf"specs:7: fragment\.retention: {problem}"):
        journal_yaml.changes_from_yaml(document, "specs")


def test_a_shard_that_would_stay_disabled_by_surprise_is_refused():
    document = "common: {disable: true, max_txn_duration: 1s}\nshards: [{id: abcd, disable: false}]"
    with pytest.raises(InvalidInput, match="specs:2: disable: false would inherit true"):
        shard_yaml.changes_from_yaml(document, "specs")
