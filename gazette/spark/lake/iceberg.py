"""A sync's commit in Iceberg: staged on a branch, and published by a fast-forward of main.

A fast-forward is atomic, and fails if main has moved. The record is a property of the branch's last
snapshot, so a rollback of the table takes it back too. The last branch to be published stays, and
keeps that snapshot when those of main expire.
"""

import contextlib
import uuid
from collections.abc import Iterator

from pyspark.errors import ParseException

from gazette.errors import Conflict, DataError, InvalidInput
from gazette.spark.lake.columns import literal, quoted
from gazette.spark.lake.target import Change, Standing, Target

PROPERTY = "gazette.sync"
_BRANCH = "gazette_sync_"


class Iceberg(Target):
    def look(self) -> Standing:
        history = self._history()
        anchor = history.last_sync(history.main)
        if anchor is not None and anchor in history.line(history.main):
            for branch, head in history.branches.items():
                # Not one that is merely behind main: a write would create it again, in silence.
                if anchor not in history.line(head):
                    self._drop(branch)
        return Standing(history.main, anchor, history.records.get(anchor))

    def commit(self, change: Change, record: str, seen: Standing) -> None:
        branch = f"{_BRANCH}{uuid.uuid4().hex}"
        try:
            self._run(f"ALTER TABLE {self.name} CREATE BRANCH {branch}")
        except ParseException:
            raise InvalidInput(
                f"syncing {self.title} needs Iceberg's SQL extensions; start Spark with spark.sql."
                "extensions=org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
            ) from None
        try:
            self._stage(branch, change, record, seen)
        except Exception:
            self._drop(branch)
            raise
        # Should this fail, it may yet have happened. So only a later look drops the branch.
        procedure = f"{quoted(self._parts[0])}.system.fast_forward"
        self._run(f"CALL {procedure}({literal(self.name)}, 'main', '{branch}')")

    def _stage(self, branch: str, change: Change, record: str, seen: Standing) -> None:
        staged, rows = f"{self.name}.branch_{branch}", self._spark.table(change.view)
        if change.merge:
            self._run(change.merge(staged))
            rows = self._spark.table(self.name).limit(0)  # A MERGE takes no property.
        rows.writeTo(staged).option(f"snapshot-property.{PROPERTY}", record).append()
        # The branch began at whatever main was by then.
        history = self._history()
        head = history.branches.pop(branch, None)
        if head is None or history.last_sync(history.parents[head]) != seen.anchor:
            raise Conflict(f"another run has synced {self.title} meanwhile")

    def _drop(self, branch: str) -> None:
        with contextlib.suppress(Exception):  # It met another commit. A later look tries again.
            self._run(f"ALTER TABLE {self.name} DROP BRANCH IF EXISTS {quoted(branch)}")

    def _history(self) -> "History":
        self._run(f"REFRESH TABLE {self.name}")
        refs = self._run(f"SELECT name, snapshot_id FROM {self.name}.refs")
        snapshots = self._run(
            f"SELECT snapshot_id, parent_id, try_element_at(summary, '{PROPERTY}') "
            f"FROM {self.name}.snapshots"
        )
        return History(self.title, dict(map(tuple, refs)), list(map(tuple, snapshots)))


class History:
    """A table's snapshots and branches. It does no I/O."""

    def __init__(
        self, title: str, refs: dict[str, int], snapshots: list[tuple[int, int | None, str | None]]
    ) -> None:
        self._title = title
        self.main = refs.get("main")
        self.branches = {name: head for name, head in refs.items() if name.startswith(_BRANCH)}
        self.parents = {snapshot: parent for snapshot, parent, _ in snapshots}
        self.records: dict[int | None, str] = {each: text for each, _, text in snapshots if text}

    def line(self, snapshot: int | None) -> Iterator[int]:
        """It and its ancestors, as far as they have not expired."""
        while snapshot is not None and snapshot in self.parents:
            yield snapshot
            snapshot = self.parents[snapshot]

    def last_sync(self, snapshot: int | None) -> int | None:
        line = list(self.line(snapshot))
        if synced := [each for each in line if each in self.records]:
            return synced[0]
        if not line or self.parents[line[-1]] is None:
            return None
        # The rest has expired. A branch that grows out of what is left was never published.
        kept = {
            head: branch
            for branch, head in self.branches.items()
            if head in self.records and set(line).isdisjoint(self.line(head))
        }
        if len(kept) > 1:
            raise DataError(
                f"{self._title} has the branches {', '.join(sorted(kept.values()))} from a run "
                "that was cut short, and the snapshots that said which was published have "
                "expired; keep the newest whose rows the table has, and drop the others"
            )
        return next(iter(kept), None)
