"""Reads a table's definition from the catalog, and refuses one that cannot be followed."""

import hashlib
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from gazette.connectors.postgres.connection import Connection, Refused
from gazette.errors import InvalidInput

# It reads catalogs only, so it waits for no lock, and sees them as of its transaction's snapshot.
_DESCRIBE = """
WITH RECURSIVE tree (oid, attached) AS (
    SELECT {oid}::oid, ''
    UNION SELECT inhrelid, i.xmin::text FROM pg_inherits i JOIN tree ON inhparent = tree.oid
)
SELECT quote_ident(current_user) AS role, row_security_active({oid}::oid) AS hides_rows,
    (SELECT json_agg(part ORDER BY oid <> {oid}, oid) FROM (
        SELECT c.oid, format('%I.%I', nspname, relname) AS name, relkind AS kind, attached,
            relpersistence AS persistence, relreplident AS identity, relfilenode AS file,
            (SELECT json_agg(attname ORDER BY place)
                FROM unnest(indkey) WITH ORDINALITY k (number, place)
                JOIN pg_attribute ON attrelid = c.oid AND attnum = number
                WHERE place <= indnkeyatts) AS key,
            (SELECT string_agg(opcnamespace::regnamespace::text, ',') FROM pg_opclass
                WHERE oid = ANY (indclass)) AS operators
        FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
        LEFT JOIN pg_index ON indrelid = c.oid AND indimmediate AND indisvalid
            AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
    ) part) AS parts,
    (SELECT json_agg(a ORDER BY number) FROM (
        SELECT attnum AS number, attname AS name, atttypid::int8 AS type, atttypmod, attcollation,
            attgenerated <> '' AS generated,
            has_column_privilege(attrelid, attnum, 'SELECT') AS readable,
            (SELECT json_agg(e.xmin::text ORDER BY enumsortorder) FROM pg_enum e
                WHERE enumtypid IN (t.oid, typelem, typbasetype)) AS labels
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
    ) a) AS columns,
    (SELECT to_json(p) FROM (
        SELECT xmin::text AS version,
            pubinsert AND pubupdate AND pubdelete AND pubtruncate AS whole, pubviaroot AS by_root,
            (SELECT json_agg(r) FROM pg_publication_rel r WHERE prpubid = p.oid) AS tables
        FROM pg_publication p WHERE pubname = '{publication}'
    ) p) AS publication
"""


class Definition(NamedTuple):
    oid: int
    name: str
    """Qualified and quoted."""
    key: tuple[str, ...]
    columns: dict[str, int]
    """Those that are published, with their types."""
    operators: str
    """The schemas of the operators that compare keys."""
    is_published: bool
    form: bytes
    """Of the columns and the publication."""
    files: frozenset[tuple[int, int, str]]
    """The OID of the table and of each partition, its file, and when it was attached."""
    layout: str
    """A digest of those two. It changes whenever rows may have without a word from the slot."""


def find(db: Connection, table: str) -> int | None:
    try:
        oid = db.run(f"SELECT to_regclass({db.literal(table)})::oid")[0]
    except Refused as error:
        if error.code != "42501":
            raise no_such_table(table) from None
        raise InvalidInput(
            f"the table {table} is out of reach ({error}); GRANT USAGE ON its SCHEMA to this user"
        ) from None
    return int(oid) if oid else None


def no_such_table(table: str) -> InvalidInput:
    return InvalidInput(
        f"the database has no table {table}; name it as SQL does, with its schema, and in double "
        """quotes if it has capitals or spaces: table='sales."Order Lines"'"""
    )


def describe(
    db: Connection, oid: int, publication: str, wanted: Collection[str] | None
) -> Definition | None:
    """With the key and the `wanted` columns, or with all. None if the table is gone."""
    found = db.record(_DESCRIBE.format(oid=oid, publication=publication))
    if not found["parts"]:
        return None
    table, role = found["parts"][0], found["role"]
    name, key = table["name"], tuple(table["key"] or ())
    for part in found["parts"]:
        _check_part(part, table)
    columns = [
        column
        for column in found["columns"]
        if column["name"] in key
        or (not column["generated"] if wanted is None else column["name"] in wanted)
    ]
    for column in columns:
        if column["generated"]:
            raise InvalidInput(
                f"{column['name']!r} is a generated column of {name}, whose changes PostgreSQL "
                "does not send; leave it out of the topic's type and of the table's key"
            )
        if not column["readable"]:
            raise InvalidInput(f"{role} may not read {name}; run: GRANT SELECT ON {name} TO {role}")
    if found["hides_rows"]:
        raise InvalidInput(
            f"row-level security would hide rows of {name} from the snapshot, though not from its "
            f"changes; run: ALTER ROLE {role} BYPASSRLS"
        )
    form = msgspec.json.encode([columns, found["publication"]])
    files = [(int(part["oid"]), int(part["file"]), part["attached"]) for part in found["parts"]]
    return Definition(
        oid,
        name,
        key,
        {column["name"]: column["type"] for column in columns},
        table["operators"],
        _is_published(found["publication"], table),
        form,
        frozenset(files),
        hashlib.sha256(form + msgspec.json.encode(files)).hexdigest()[:32],
    )


def has_only_grown(db: Connection, old: Definition, new: Definition) -> bool:
    """By partitions that have never had a row, such as those that are made ahead of time."""
    if old.form != new.form or not old.files < new.files:
        return False
    added = ", ".join(str(oid) for oid, _, _ in new.files - old.files)
    # A file keeps the number of its table until that is truncated or rewritten.
    return not db.run(
        f"SELECT 1 FROM pg_class WHERE oid IN ({added}) "
        "AND (relfilenode NOT IN (0, oid) OR pg_relation_size(oid) > 0)"
    )


def _check_part(part: dict[str, Any], table: dict[str, Any]) -> None:
    name = part["name"]
    if part["kind"] not in "rp":
        raise InvalidInput(f"{name} is not an ordinary table, so PostgreSQL logs no changes of it")
    if part is not table and table["kind"] != "p":
        raise InvalidInput(f"{name} inherits from {table['name']}; give each heir its own source")
    if part["persistence"] != "p":
        raise InvalidInput(f"changes of {name} are not logged; run: ALTER TABLE {name} SET LOGGED")
    if not part["key"]:
        raise InvalidInput(
            f"{name} has no replica identity that tells its rows apart; give it a primary key that "
            "is not deferrable, or a unique index of NOT NULL columns and then run: "
            f"ALTER TABLE {name} REPLICA IDENTITY USING INDEX that_index"
        )
    if part["identity"] == "n":
        raise InvalidInput(
            f"{name} has no replica identity; run: ALTER TABLE {name} REPLICA IDENTITY DEFAULT"
        )
    if part["identity"] != "f" and not set(table["key"]) <= set(part["key"]):
        raise InvalidInput(
            f"the replica identity of {name} is not that of {table['name']}; "
            f"run: ALTER TABLE {name} REPLICA IDENTITY FULL"
        )


def _is_published(publication: dict[str, Any] | None, table: dict[str, Any]) -> bool:
    """Whether it has all the changes of this table, and no other table."""
    if publication is None or len(listed := publication["tables"] or []) != 1:
        return False
    return bool(
        listed[0]["prrelid"] == table["oid"]
        and not (listed[0].get("prqual") or listed[0].get("prattrs"))
        and publication["whole"]
        and (publication["by_root"] or table["kind"] != "p")
    )
