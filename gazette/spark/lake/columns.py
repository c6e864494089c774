"""How the columns of a batch meet those of a table, and how both are written in SQL."""

import re
from collections.abc import Iterator

from pyspark.sql.types import (
    ArrayType,
    DataType,
    FractionalType,
    IntegralType,
    MapType,
    StructField,
    StructType,
)

from gazette.errors import InvalidInput

Path = tuple[str, ...]

_NAME = r"\w+|`(?:[^`]|``)+`"


def quoted(*name: str) -> str:
    return ".".join("`{}`".format(part.replace("`", "``")) for part in name)


def literal(text: str) -> str:
    """Not a parameter: the parsers of Iceberg and Delta do not pass those on in every Spark."""
    return "'{}'".format(text.replace("\\", "\\\\").replace("'", "\\'"))


def parts_of(table: str) -> list[str]:
    if not re.fullmatch(rf"(?:{_NAME})(?:\.(?:{_NAME}))*", table):
        raise InvalidInput(
            f"{table!r} is not the name of a table, such as lake.web.clicks; put a part that has "
            "more than letters, digits and _ in backticks"
        )
    parts = re.findall(_NAME, table)
    return [part[1:-1].replace("``", "`") if part[0] == "`" else part for part in parts]


def ddl(kind: DataType) -> str:
    """Spark's own simpleString() does not quote names. Every field is nullable."""
    if isinstance(kind, StructType):
        return f"struct<{', '.join(f'{quoted(f.name)}: {ddl(f.dataType)}' for f in kind)}>"
    if isinstance(kind, ArrayType):
        return f"array<{ddl(kind.elementType)}>"
    if isinstance(kind, MapType):
        return f"map<{ddl(kind.keyType)}, {ddl(kind.valueType)}>"
    return kind.simpleString()


def find(columns: StructType, name: str) -> StructField | None:
    """Neither Iceberg's SQL nor Delta tells two names apart by their case."""
    return next((field for field in columns if field.name.lower() == name.lower()), None)


def missing(wanted: DataType, held: DataType, *path: str) -> Iterator[tuple[Path, DataType]]:
    """The fields that the table lacks, at any depth."""
    if isinstance(wanted, StructType) and isinstance(held, StructType):
        for field in wanted:
            if old := find(held, field.name):
                yield from missing(field.dataType, old.dataType, *path, old.name)
            else:
                yield (*path, field.name), field.dataType
    elif isinstance(wanted, ArrayType) and isinstance(held, ArrayType):
        yield from missing(wanted.elementType, held.elementType, *path, "element")
    elif isinstance(wanted, MapType) and isinstance(held, MapType):
        yield from missing(wanted.valueType, held.valueType, *path, "value")


def as_held(wanted: StructType, held: StructType, table: str, *path: str) -> StructType:
    """The wanted fields, of the table's types. The read then names any value that does not fit."""
    fields = []
    for field in wanted:
        old = find(held, field.name)
        kind = _type_as_held(field.dataType, (old or field).dataType, table, *path, field.name)
        fields.append(StructField(field.name, kind, True, field.metadata))
    return StructType(fields)


def _type_as_held(wanted: DataType, held: DataType, table: str, *path: str) -> DataType:
    if isinstance(wanted, StructType) and isinstance(held, StructType):
        return as_held(wanted, held, table, *path)
    if isinstance(wanted, ArrayType) and isinstance(held, ArrayType):
        return ArrayType(_type_as_held(wanted.elementType, held.elementType, table, *path))
    if isinstance(wanted, MapType) and isinstance(held, MapType):
        return MapType(held.keyType, _type_as_held(wanted.valueType, held.valueType, table, *path))
    if isinstance(wanted, FractionalType) and isinstance(held, IntegralType):
        raise InvalidInput(
            f"column {'.'.join(path)} is {held.typeName()} in {table}, but the messages now make "
            f"it {wanted.typeName()}; give a schema, with a new table if the values do not fit "
            f"{held.typeName()}"
        )
    return held
