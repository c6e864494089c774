"""What a table's format must offer: a commit that holds only if no other sync came first."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyspark.sql import Row, SparkSession

from gazette.spark.lake.columns import quoted


@dataclass(frozen=True)
class Standing:
    """A table's history, at one look."""

    head: int | None
    """The snapshot or version that readers see."""
    anchor: int | None
    """That of the last sync. Two runs that see the same one are rivals for the next commit."""
    record: str | None
    """What that sync stored with its rows."""

    @property
    def is_buried(self) -> bool:
        """Other commits have come since, so the record will expire before the table's head does."""
        return self.record is not None and self.anchor != self.head


@dataclass(frozen=True)
class Change:
    view: str
    """A temporary view of the rows, if they are only to be added."""
    merge: Callable[[str], str] | None = None
    """Otherwise the statement, given the name of the table."""


class Target(ABC):
    def __init__(self, spark: SparkSession, name: Sequence[str]) -> None:
        """The name has its catalog and namespace. Nothing else may use the session meanwhile."""
        self._spark = spark
        self._parts = tuple(name)
        self.name = quoted(*name)
        self.title = f"table {'.'.join(name)}"

    @abstractmethod
    def look(self) -> Standing: ...

    @abstractmethod
    def commit(self, change: Change, record: str, seen: Standing) -> None:
        """Make the change and store the record at once, if `seen` still has the last sync.

        If it has not, this may raise or not. Only another look says what has happened.
        """

    def _run(self, statement: str) -> list[Row]:
        return self._spark.sql(statement).collect()
