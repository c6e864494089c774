"""A sync's commit in Delta: an idempotent write, with the record as its user metadata.

Delta skips a write whose transaction number it has had. Ours follows from the last sync, so of two
rivals only one commits.
"""

from collections.abc import Iterator

from pyspark.sql import Row

from gazette.errors import DataError
from gazette.spark.lake.target import Change, Standing, Target

APPLICATION = "gazette.sync"
_PREFIX = f"{APPLICATION} "


class Delta(Target):
    def look(self) -> Standing:
        head = anchor = None
        restored: int | None = None
        for commit in self._history():
            head = commit.version if head is None else head
            if restored is not None and commit.version > restored:
                continue
            if commit.operation == "RESTORE":
                anchor, restored = anchor or commit.version, self._restored_by(commit)
            elif (commit.userMetadata or "").startswith(_PREFIX):
                record = commit.userMetadata.removeprefix(_PREFIX)
                return Standing(head, anchor or commit.version, record)
            elif "REPLACE TABLE" in commit.operation:
                break
        return Standing(head, anchor or commit.version, None)

    def commit(self, change: Change, record: str, seen: Standing) -> None:
        settings = {
            "spark.databricks.delta.write.txnAppId": APPLICATION,
            "spark.databricks.delta.write.txnVersion": str((seen.anchor or 0) + 1),
            "spark.databricks.delta.commitInfo.userMetadata": _PREFIX + record,
        }
        for name, value in settings.items():
            self._spark.conf.set(name, value)
        try:
            if change.merge:
                self._run(change.merge(self.name))
            else:
                self._spark.table(change.view).writeTo(self.name).append()
        finally:
            for name in settings:
                self._spark.conf.unset(name)

    def _history(self) -> Iterator[Row]:
        """From the newest. Each commit is a file to read, and the first nearly always does."""
        limit, oldest = 1, None
        while True:
            commits = self._run(f"DESCRIBE HISTORY {self.name} LIMIT {limit}")
            yield from (each for each in commits if oldest is None or each.version < oldest)
            if len(commits) < limit:
                return
            oldest = min(commits[-1].version, commits[-1].version if oldest is None else oldest)
            limit *= 16

    def _restored_by(self, commit: Row) -> int:
        if (version := commit.operationParameters.get("version")) in (None, "null"):
            raise DataError(
                f"{self.title} was restored to a time, which does not say how much of the topic "
                "it holds; restore it again, TO VERSION AS OF that time's version"
            )
        return int(version)
