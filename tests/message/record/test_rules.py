"""What each use of a topic does to its record."""

import dataclasses
import enum
import os
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import msgspec
import pydantic
import pytest

from gazette.errors import DataError, InvalidInput
from gazette.message.record.comparing import Harm, merged, problem_reading
from gazette.message.record.document import RECORD_LABEL, record_in, with_record
from gazette.message.record.rules import declared_by, reconcile
from gazette.message.record.schemas import fields_of, required_of, schema_of
from gazette.message.record.validation import Validator
from gazette.message.topic import Topic
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CSV, label_set
from gazette.protocol.validation import validate


def click(*fields, name="Click", **options):
    return msgspec.defstruct(name, fields or [("user", str), ("n", int, 1)], **options)


def topic(kind=None, **options):
    return Topic("clicks", kind or click(), **({"partitions": 4, "key": "user"} | options))


def after(*uses, is_new=True):
    """The record after these uses, and the warnings of the last."""
    record = None
    for use, each in uses:
        record, warnings = reconcile(each, use, record, each.partitions, is_new=is_new)
    return record, " ".join(warnings)


@pytest.mark.parametrize(
    "fields",
    [
        [("user", str), ("n", int, 1), ("page", str, "/")],
        [("user", str), ("n", float, 1)],
        [("user", str), ("n", int | None, None)],
        [("user", str), ("n", int, 2)],
    ],
)
def test_a_compatible_change_is_a_version_that_old_writers_leave_alone(fields):
    old, new = ("write", topic()), ("write", topic(click(*fields)))
    record, warnings = after(old, new)
    assert (record.version, warnings) == (2, "")
    assert after(old, new, old, new, old) == (record, "")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ([("user", str), ("n", str)], "'n' is written as text, but read as integer"),
        ([("user", str), ("n", list[int] | None)], "'n' is written as array"),
        ([("name", str), ("n", int)], "'user' is missing"),
    ],
)
def test_a_writer_that_readers_would_fail_on_is_refused(fields, cause):
    with pytest.raises(InvalidInput, match=f"Click \\(version 1\\).*{cause}.*topics forget"):
        after(("write", topic()), ("write", topic(click(*fields), key=None)))


def test_a_field_goes_in_two_steps_and_its_name_keeps_its_type():
    steps = [[("page", str)], [("page", str, "")], [], [("page", int, 0)]]
    uses = [("write", topic(click(("user", str), *more))) for more in steps]
    assert required_of(after(*uses[:3])[0].schema) == {"user"}
    with pytest.raises(InvalidInput, match="'page' is written as integer"):
        after(*uses)


def test_a_new_required_field_is_named_as_old_messages_lack_it():
    record, warnings = after(
        ("write", topic()), ("write", topic(click(("user", str), ("at", int))))
    )
    assert "cannot read the messages of Click (version 1): the field 'at' is missing" in warnings
    assert list(fields_of(record.schema)) == ["user", "n", "at"]


def test_two_classes_share_a_topic_until_a_reader_needs_one():
    sale = ("write", topic(click(("user", str), ("price", int), name="Sale")))
    view = ("write", topic(click(("user", str), ("page", str), name="View")))
    record, warnings = after(view, sale)
    assert "a reader of View (version 1) fails on" in warnings
    assert after(view, sale, view, sale) == (record, "")
    assert Validator(record.schema).decode_lines(b'{"user":"a","price":1}\n{"user":"a","page":""}')
    with pytest.raises(InvalidInput, match="'page' is missing"):
        after(view, ("consume", view[1]), sale)


def test_two_classes_that_share_a_topic_may_name_their_key_differently():
    users = ("write", topic(click(("id", str), ("email", str), name="User"), key="id"))
    orders = ("write", topic(click(("id", str), ("buyer", str), name="Order"), key="buyer"))
    record, warnings = after(users, orders)
    assert "nothing can check" in warnings and "'id' or 'buyer'" in record.key_function
    assert after(users, orders, users, orders)[0] == record


def test_the_members_of_a_tagged_union_may_each_have_a_writer():
    sale = click(("user", str), ("n", int), name="Sale", tag=True)
    view = click(("user", str), ("n", str), name="View", tag=True)
    uses = [("consume", topic(sale | view)), ("write", topic(sale)), ("write", topic(view))]
    record, warnings = after(*uses)
    assert (record.version, warnings) == (1, "")
    assert after(*uses[::-1])[1] == ""


@pytest.mark.parametrize(
    ("first", "then", "cause"),
    [
        ({}, {"key": "n"}, "keyed by 'user', but is declared with the key 'n'"),
        ({}, {"mapping": "rendezvous"}, "has the modulo mapping"),
        ({"key": lambda c: c.user}, {"key": None}, "function <lambda>.*cannot place"),
    ],
)
def test_another_key_is_refused_unless_there_is_one_partition(first, then, cause):
    with pytest.raises(InvalidInput, match=cause):
        after(("consume", topic(**first)), ("write", topic(**then)))
    one = [("write", topic(partitions=1, **options)) for options in (first, then)]
    assert after(*one)[1] == ""


def test_readers_are_never_refused_and_bind_no_writer():
    odd = topic(click(("user", int), ("x", int)), key="x")
    record, _ = after(("write", topic()))
    for use in ("read", "consume"):
        same, warnings = after(("write", topic()), (use, odd))
        assert same == record and "cannot read the messages of Click" in warnings
    replaced, _ = after(("read", odd), ("write", topic()))
    assert (replaced.key, replaced.schema) == (record.key, record.schema)
    view = topic(click(("user", str), name="User"), key=None)
    assert after(("write", topic()), ("consume", view), ("read", topic(dict)))[0].version == 1


def test_an_application_that_only_files_and_requests_feed_decides_the_type():
    new = topic(click(("user", str), ("n", str)))
    record, warnings = after(("consume", topic()), ("consume", new))
    assert record.schema == schema_of(new.type) and "cannot read" in warnings


@pytest.mark.parametrize("first", ["write", "consume"])
@pytest.mark.parametrize("name", ["Click", "Count"])
def test_files_and_requests_must_suit_both_applications_views(first, name):
    pages = topic(click(("user", str), ("page", str)))
    counts = topic(click(("user", str), ("n", int, 1), name=name))
    uses = [(first, pages), ("consume", pages), ("consume", counts)]
    record, _ = after(*uses)
    validator = Validator(record.schema)
    assert validator.decode(b'{"user":"a","page":"/"}') and after(*uses * 2) == (record, "")
    for line in (b'{"user":"a"}', b'{"user":"a","page":1}', b'{"user":"a","page":"/","n":"2"}'):
        with pytest.raises(msgspec.ValidationError):
            validator.decode(line)


def test_csv_columns_keep_their_places():
    first = ("write", topic(click(("user", str), ("to", str)), content_type=CSV))
    with pytest.raises(InvalidInput, match="column 'to' has moved"):
        after(first, ("write", topic(click(("to", str), ("user", str)), content_type=CSV)))


def test_the_key_is_recorded_as_a_journal_spells_it():
    assert declared_by(topic(click(rename="upper"), key=("user", "n"))).key == ("USER", "N")


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Tree:
    children: "list[Tree]"


class Rich(msgspec.Struct):
    id: UUID
    at: datetime
    day: date | None
    price: Decimal
    colour: Colour
    size: Literal[1, 2]
    count: Annotated[int, msgspec.Meta(ge=0)]
    tags: dict[str, list[int]]
    tree: Tree
    blob: bytes
    rest: Any


RICH = Rich(
    *(UUID(int=1), datetime(2030, 1, 2), None, Decimal("1.10"), Colour.RED, 1, 0),
    *({"a": [1]}, Tree([Tree([])]), b"\xff", {"x": None}),
)


@pytest.mark.parametrize("field", Rich.__struct_fields__)
@pytest.mark.parametrize("value", ["x", -1, None, [1], {"a": 1}, "2030-01-02", 1.5, True])
def test_the_schema_takes_just_what_the_type_does(field, value):
    def takes(decode):
        try:
            return bool(decode(msgspec.json.encode(msgspec.to_builtins(RICH) | {field: value})))
        except msgspec.ValidationError:
            return False

    assert takes(Validator(schema_of(Rich)).decode) == takes(msgspec.json.Decoder(Rich).decode)


def test_a_merged_schema_takes_the_values_of_both():
    other = msgspec.defstruct("Other", [("x", int)])
    samples = [(Rich.__annotations__[name], getattr(RICH, name)) for name in Rich.__struct_fields__]
    samples += [(str, "x"), (float, 0.5), (bool, True), (list[str], ["x"]), (other, other(1))]
    samples += [(int | str, -1), (Literal["a"] | None, "a"), (dict[str, str], {"a": "b"})]
    samples.remove((Any, RICH.rest))  # It is taken to be whatever the other says.
    cases = [(schema_of(click(("f", kind))), msgspec.json.encode({"f": v})) for kind, v in samples]
    for old, old_line in cases:
        for new, new_line in cases:
            assert Validator(merged(old, new)).decode_lines(old_line + b"\n" + new_line)
            if not (problem := problem_reading(old, new)):
                assert Validator(old).decode(new_line)
            elif problem.harm > Harm.SOME:
                with pytest.raises(msgspec.ValidationError):
                    Validator(old).decode(new_line)


def test_classes_that_all_refer_to_one_another_have_a_bounded_schema(monkeypatch):
    names = [f"Node{n}" for n in range(14)]
    for name in names:
        fields = [(other.lower(), f"{other} | None", None) for other in names]
        node = msgspec.defstruct(name, [("user", str), *fields], module=__name__)
        monkeypatch.setitem(globals(), name, node)
    record, _ = after(("write", topic(node)))
    assert after(("write", topic(node)), ("consume", topic(node)))[0].version == record.version


def test_another_uuid_field_is_named_even_to_a_reader():
    assert "ACKs" in after(("write", topic(uuid_field="_uuid")), ("read", topic(dict)))[1]


def test_a_pydantic_model_is_no_stricter_on_record():
    class Order(pydantic.BaseModel):
        count: int = pydantic.Field(alias="Count", gt=0)
        tags: list[str] = []

        @pydantic.field_validator("tags", mode="before")
        @classmethod
        def split(cls, value):
            return value.split() if isinstance(value, str) else value

    validator = Validator(schema_of(Order))
    assert validator.decode(b'{"Count": "5", "tags": "a b"}')
    with pytest.raises(msgspec.ValidationError, match="Count"):
        validator.decode(b'{"Count": 0}')


def test_a_record_of_any_size_makes_a_valid_spec():
    def wide(count):
        fields = [(f"f{os.urandom(8).hex()}", int, 0) for _ in range(count)]
        return ("write", topic(click(("user", str), *fields)))

    fragment = pb.JournalSpec.Fragment(length=1024, compression_codec=pb.GZIP)
    fragment.refresh_interval.seconds = 1
    plain = pb.JournalSpec(name="clicks/part-000", replication=1, fragment=fragment)
    record, _ = after(wide(500))
    validate(spec := with_record(plain, record))
    assert len(spec.labels.labels) > 1 and record_in([spec]) == record
    assert record_in([with_record(spec, None)]) is None

    record, warnings = after(wide(3000))
    assert (record.key, record.schema) == (("user",), None) and "too large" in warnings
    plain.labels.CopyFrom(label_set({RECORD_LABEL: "00-abc"}))
    with pytest.raises(DataError, match="gazctl topics forget clicks"):
        record_in([plain])
