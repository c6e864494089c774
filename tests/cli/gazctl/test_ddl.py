"""gazctl topics ddl. The statements that Spark runs are in tests/spark/test_sql_engines.py."""

import datetime
import decimal
import enum
import uuid
from typing import Annotated, Any, Literal

import duckdb
import msgspec
import pytest

import gazette
from gazette.message.record.schemas import schema_of
from gazette.message.uuids import ACK, CONTINUE
from gazette.spark.columns.recorded import recorded_schema
from gazette.spark.columns.schemas import type_schema
from tests.message.helpers import line
from tests.support import ddl
from tests.support.apps import Click


@pytest.fixture(scope="module")
def sales(cluster):
    for framing in ("json", "csv"):
        ddl.stored_sales(cluster.broker, f"sales-{framing}", framing)


@pytest.mark.parametrize("framing", ["json", "csv"])
def test_duckdb_reads_the_messages_without_their_acks(cluster, sales, framing):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.execute("set timezone = 'Asia/Tokyo'")
        for statement in ddl.statements(cluster.broker, f"sales-{framing} --engine duckdb"):
            db.execute(statement)
        table = db.sql(f'from sales_{framing} order by "select"').to_arrow_table()

    assert table.column_names == ddl.COLUMNS
    assert [tuple(row.values())[1:] for row in table.to_pylist()] == ddl.ROWS


def test_a_topic_without_a_type_needs_its_fields_named(cluster, gazctl):
    name = 'a"; drop \\ b.c'
    with gazette.Client(cluster.broker) as client:
        client.publish(gazette.Topic("untyped", dict), [{name: 1}])
    ddl.store(cluster.broker, "untyped")

    for_hive = "topics ddl untyped --engine hive --parquet /t --column"
    assert "cannot have a column named" in gazctl(for_hive, name, status=1)
    assert "--column" in gazctl("topics ddl untyped --engine duckdb", status=1)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.execute(gazctl("topics ddl untyped --engine duckdb --column", name))
        assert db.sql("from untyped").to_arrow_table()[name].to_pylist() == ["1"]


def test_acks_are_hidden_as_gos_writers_spell_them(cluster, gazctl):
    with gazette.Client(cluster.broker) as client:
        client.publish(gazette.Topic("from-go", dict), [])
    content = (line(1, 1, CONTINUE, b'"n":5') + line(1, 2, ACK)).replace(b'"uuid"', b'"UUID"')
    gazctl("journals append -l name=from-go/part-000", stdin=content.decode())
    ddl.store(cluster.broker, "from-go")

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.execute(gazctl("topics ddl from-go --engine duckdb --column n"))
        assert db.sql("select n, length(uuid) from from_go").fetchall() == [("5", 36)]


def test_raw_fragments_are_said_not_to_be_exact(gazctl, sales):
    assert "not exactly-once" in gazctl("topics ddl sales-json --engine trino")
    assert "not exactly-once" not in gazctl("topics ddl sales-json --engine trino --parquet /t")


def test_what_an_engine_would_misread_is_refused(cluster, gazctl, sales):
    twins = msgspec.defstruct("Twins", [("id", int), ("ID", int)])
    with gazette.Client(cluster.broker) as client:
        client.publish(gazette.Topic("twins", twins), [twins(1, 2)])
        for name in ("outer", "outer/inner"):
            client.publish(gazette.Topic(name, Click), [Click("ann")])

    for words, cause in [
        ("sales-csv --engine trino", "cannot read fragments of text/csv"),
        ("twins --engine duckdb", "'id' and 'ID' apart"),
        ("outer --engine hive", "would take the files of outer/inner/part-000"),
        ("sales-json --engine spark --name '${x}'", "no way to write the name"),
        ("sales-json --engine duckdb --name 'a\nb'", "has a character"),
        ("sales-json --engine duckdb --location 's3://b/a*'", "for a pattern"),
        ("sales-json --engine bigquery", "--schema"),
        ("sales-json --engine hive --parquet /t --partition-by dt", "'dt' is not one of"),
    ]:
        assert cause in gazctl(f"topics ddl {words}", status=1)


class Level(enum.IntEnum):
    LOW = 1


class Many(msgspec.Struct):
    sale: ddl.Sale
    by_number: dict[int, list[ddl.Place]]
    naive: Annotated[datetime.datetime, msgspec.Meta(tz=False)]
    either: int | float | None
    mixed: int | str
    anything: Any
    pair: tuple[int, str]
    level: Level
    word: Literal["a"]
    data: bytes
    id: uuid.UUID
    prices: set[decimal.Decimal]


def test_a_recorded_schema_gives_the_columns_that_its_type_does():
    assert recorded_schema(schema_of(Many)) == type_schema(Many)
