"""The MERGE that leaves a table with the latest row for each key.

Within a journal, the latest is the last to commit. Between journals it is the last published, as in
a `Lookup`. A deletion leaves nothing to compare with, so it needs its key to stay in one journal.
"""

from collections.abc import Sequence

from gazette.spark.lake.batches import ORDER
from gazette.spark.lake.columns import quoted

GONE = "_gazette_gone"
"""The column that is true of a row that deletes its key."""
SCATTERED = "GAZETTE_KEY_IN_TWO_JOURNALS"


def merge(table: str, view: str, columns: Sequence[str], key: Sequence[str], deletes: bool) -> str:
    keys, names = ", ".join(map(quoted, key)), [quoted(name) for name in columns]
    latest = _first(view, f"{keys}, _journal", f"{ORDER} DESC", "_gazette_in_journal")
    if deletes:
        latest = (
            f"SELECT * FROM (SELECT *, count(*) OVER (PARTITION BY {keys}) AS _gazette_journals "
            f"FROM ({latest})) WHERE {_unless_scattered('_gazette_journals > 1', 'true')}"
        )
        matched = (
            f"WHEN MATCHED AND {_unless_scattered('t._journal <> s._journal', f's.{GONE}')} "
            "THEN DELETE WHEN MATCHED"
        )
    else:
        latest = _first(f"({latest})", keys, "_published_at DESC, _journal DESC", "_gazette_of_all")
        matched = (
            "WHEN MATCHED AND (t._journal = s._journal "
            "OR (s._published_at, s._journal) > (t._published_at, t._journal))"
        )
    return (
        f"MERGE INTO {table} t USING ({latest}) s "
        f"ON {' AND '.join(f't.{quoted(name)} <=> s.{quoted(name)}' for name in key)} "
        f"{matched} THEN UPDATE SET {', '.join(f't.{name} = s.{name}' for name in names)} "
        f"WHEN NOT MATCHED AND NOT s.{GONE} THEN INSERT ({', '.join(names)}) "
        f"VALUES ({', '.join(f's.{name}' for name in names)})"
    )


def _first(rows: str, group: str, order: str, rank: str) -> str:
    return (
        f"SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY {group} ORDER BY {order}) "
        f"AS {rank} FROM {rows}) WHERE {rank} = 1"
    )


def _unless_scattered(condition: str, value: str) -> str:
    return f"CASE WHEN {condition} THEN raise_error('{SCATTERED}') ELSE {value} END"
