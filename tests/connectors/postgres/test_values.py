"""Columns as the fields of messages."""

import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pydantic
import pytest

import gazette
from gazette.errors import DataError, InvalidInput

ID = "6f1b7c0e-52d3-4a8e-9c41-0b7e2a95d3f6"
VALUES = [
    ("true", True),
    ("(-32768)::int2", -32768),
    ("9223372036854775807", 2**63 - 1),
    ("0.1::float8 + 0.2", 0.1 + 0.2),
    ("'NaN'::float4", "NaN"),
    ("'-Infinity'::float8", "-Infinity"),
    ("12345678901234567890.10", "12345678901234567890.10"),
    (r"E'tab\t line\n \\N \\ \b é 🙂'::text", "tab\t line\n \\N \\ \b é 🙂"),
    ("''::varchar(3)", ""),
    ("NULL::text", None),
    (r"'\x00ff'::bytea", "AP8="),
    (f"'{ID}'::uuid", ID),
    ("date '2024-02-03'", "2024-02-03"),
    ("time '04:05:06.5'", "04:05:06.5"),
    ("timetz '04:05:06-02'", "04:05:06-02:00"),
    ("timestamp '2024-02-03 04:05:06'", "2024-02-03T04:05:06"),
    ("timestamptz '2024-02-03 04:05:06.000007+02'", "2024-02-03T02:05:06.000007Z"),
    ("timestamptz 'infinity'", "infinity"),
    ("interval '1 month 2 days 3 hours'", "P1M2DT3H"),
    ("interval '-1 day -90.5 seconds'", "-P1DT1M30.5S"),
    (r"""E' {"a":\n [1, "\\n"]} '::json""", {"a": [1, "\n"]}),
    ("""'{"b": null}'::jsonb""", {"b": None}),
    ("ARRAY[[1, NULL], [3, 4]]", [[1, None], [3, 4]]),
    (r"""ARRAY['NULL', NULL, '', 'a,"b\{']""", ["NULL", None, "", 'a,"b\\{']),
    ("'[0:1]={t,f}'::bool[]", [True, False]),
    ("'{}'::date[]", []),
    ("""ARRAY['{"c": 1}'::jsonb]""", [{"c": 1}]),
    ("ARRAY['glad'::mood]", ["glad"]),
    ("ARRAY[7::positive]", [7]),
    ("inet '10.0.0.1'", "10.0.0.1"),
    ("int4range(1, 3)", "[1,3)"),
]


def test_the_snapshot_and_the_stream_agree_whatever_the_servers_settings(db):
    selected = ", ".join(f"{sql} AS c{at}" for at, (sql, _) in enumerate(VALUES))
    db.sql(
        "CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);"
        f"CREATE TABLE t AS SELECT 1 AS id, {selected};"
        "ALTER TABLE t ADD PRIMARY KEY (id), ADD twice int GENERATED ALWAYS AS (2 * id) STORED"
    )
    for setting in [
        "DateStyle = 'SQL, DMY'",
        "TimeZone = 'Asia/Kathmandu'",
        "IntervalStyle = sql_standard",
        "bytea_output = escape",
        "extra_float_digits = -5",
        "client_encoding = LATIN1",
    ]:
        db.sql(f"ALTER DATABASE {db.name} SET {setting}")
    followed = db.follow()
    followed.wait_for(1)
    db.sql("UPDATE t SET id = 1")
    for change in followed.wait_for(2):
        assert [change[f"c{at}"] for at in range(len(VALUES))] == [value for _, value in VALUES]
        assert "twice" not in change
    db.sql("ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'")
    assert ["happy"] in followed.wait_for(3)[2].values()


class Typed(gazette.Message):
    id: uuid.UUID
    exact: Decimal
    rough: float
    data: bytes
    at: datetime
    day: date
    clock: time
    span: timedelta
    _op: str
    misspelt: int = 0


class Model(pydantic.BaseModel):
    id: uuid.UUID
    exact: Decimal
    deleted: bool = pydantic.Field(alias="_deleted")


class Binary(Model):
    data: bytes


@pytest.fixture
def typed(db):
    db.sql(
        f"CREATE TABLE t AS SELECT '{ID}'::uuid AS id, 1.10 AS exact, 2.5 AS rough, "
        "'ab'::bytea AS data, timestamptz '2024-02-03 04:05Z' AS at, date '2024-02-03' AS day, "
        "time '04:05' AS clock, interval '-90 minutes' AS span, 'secret' AS unwanted;"
        "ALTER TABLE t ADD PRIMARY KEY (id)"
    )
    return db


def test_a_message_type_gets_its_own_columns_in_its_own_types(typed, caplog):
    followed = typed.follow(topic=gazette.Topic("typed", Typed, key="id"))
    at = datetime(2024, 2, 3, 4, 5, tzinfo=UTC)
    values = uuid.UUID(ID), Decimal("1.10"), 2.5, b"ab", at, at.date(), at.time()
    assert followed.wait_for(1) == [Typed(*values, timedelta(minutes=-90), "snapshot")]
    assert "t has no column 'misspelt'" in caplog.text
    typed.sql("UPDATE t SET day = 'infinity'")
    followed.fails(DataError, f"the row with id = '{ID}' does not fit topic typed.*day")


def test_a_row_that_does_not_fit_may_be_a_dead_letter(typed):
    typed.sql("UPDATE t SET exact = NULL")
    followed = typed.follow(topic=gazette.Topic("models", Model, key="id"), dead_letters=True)
    followed.pause_when(lambda cursor: cursor.layout and cursor.scan is None)
    followed.resume()
    typed.sql("UPDATE t SET exact = 3")
    assert followed.wait_for(1) == [Model(id=ID, exact=3, _deleted=False)]
    followed.harness.redrive()
    (letter,) = followed.harness.dead_letters()
    assert "update the row in PostgreSQL" in letter.error and len(followed.changes()) == 1


def test_a_model_that_would_misread_bytes_is_refused(typed):
    followed = typed.follow(topic=gazette.Topic("models", Binary, key="id"))
    followed.fails(InvalidInput, "Binary.data would hold base64")
