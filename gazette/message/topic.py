"""A topic: a message type, the journals that hold it, and how keys spread over them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, get_args

from gazette.errors import InvalidInput
from gazette.message.framing.avro_frames import AvroFrames
from gazette.message.framing.base import Framing
from gazette.message.framing.csv_rows import CsvRows
from gazette.message.framing.fixed_frames import FixedFrames
from gazette.message.framing.json_lines import JsonLines
from gazette.message.framing.shapes import Shape
from gazette.message.keys import AnyKey
from gazette.message.mappings import MappingName
from gazette.message.types import M
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import AVRO, CSV, FIXED_PROTOBUF, JSON_LINES
from gazette.protocol.selectors import format_selector, parse_selector
from gazette.protocol.validation import validate_journal_name

MAX_PARTITIONS = 10_000

# By content type. Each is built from a message type and the name of its UUID field.
FRAMINGS: dict[str, Callable[[Any, str], Framing]] = {
    JSON_LINES: JsonLines,
    CSV: CsvRows,
    FIXED_PROTOBUF: FixedFrames,
    AVRO: AvroFrames,
}


class Topic(Generic[M]):
    """The journals `<name>/part-000`, `-001` and so on, which are created on first use.

    `key` is a field's name, a tuple of names, or a function; equal keys share a partition.
    Without a key, messages spread at random. `replication` and `stores` matter only at creation,
    and default to the cluster's. `uuid_field` names the field that the framing adds to each
    message. `content_type` picks the framing: by default JSON lines, or fixed frames for a protobuf
    class. One encoded message may take up to 16 MiB.
    """

    def __init__(
        self,
        name: str,
        type: type[M],
        *,
        partitions: int = 1,
        key: str | tuple[str, ...] | Callable[[M], AnyKey] | None = None,
        replication: int | None = None,
        stores: Sequence[str] | None = None,
        uuid_field: str = "uuid",
        mapping: MappingName | None = None,
        content_type: str | None = None,
    ) -> None:
        self.name = name
        self.type = type
        self.partitions = partitions
        self.key = key
        self.replication = replication
        self.stores = (stores,) if isinstance(stores, str) else stores
        self.uuid_field = uuid_field
        self.mapping: MappingName = mapping or ("random" if key is None else "modulo")
        self.selector: pb.LabelSelector | None = None
        try:
            self._check_settings(content_type or JSON_LINES)
            self.shape = Shape.of(type)
            if not content_type:
                content_type = FIXED_PROTOBUF if self.shape.library == "protobuf" else JSON_LINES
            self.framing = FRAMINGS[content_type](type, uuid_field)
            self.key_of = None if key is None else getter_of(key, self.shape)
        except InvalidInput as error:
            raise InvalidInput(f"topic {name!r}: {error}") from None

    @classmethod
    def from_selector(
        cls,
        selector: str | pb.LabelSelector,
        type: type[M],
        *,
        key: str | tuple[str, ...] | Callable[[M], AnyKey] | None = None,
        uuid_field: str = "uuid",
        mapping: MappingName | None = None,
        content_type: str | None = None,
    ) -> "Topic[M]":
        """The existing journals that a label selector matches. Its `partitions` is 0: unknown."""
        topic = cls(
            "selected",
            type,
            key=key,
            uuid_field=uuid_field,
            mapping=mapping,
            content_type=content_type,
        )
        topic.selector = parse_selector(selector) if isinstance(selector, str) else selector
        topic.name = format_selector(topic.selector)
        topic.partitions = 0
        return topic

    def journal_names(self) -> list[str]:
        """In partition order, which is that of the names. Empty for a topic from a selector."""
        return sorted(f"{self.name}/part-{index:03}" for index in range(self.partitions))

    def __repr__(self) -> str:
        return f"Topic({self.name!r}, {self.shape.name})"

    def _check_settings(self, content_type: str) -> None:
        if not isinstance(self.name, str):
            raise InvalidInput("the name comes first, and must be a str")
        validate_journal_name(f"{self.name}/part-000")
        if not isinstance(self.partitions, int) or not 1 <= self.partitions <= MAX_PARTITIONS:
            raise InvalidInput(
                f"partitions must be from 1 to {MAX_PARTITIONS:,}, not {self.partitions!r}"
            )
        if self.replication is not None and not (
            isinstance(self.replication, int) and self.replication >= 1
        ):
            raise InvalidInput(f"replication must be at least 1, not {self.replication!r}")
        if content_type not in FRAMINGS:
            raise InvalidInput(f"content_type {content_type!r} is not one of {sorted(FRAMINGS)}")
        if self.mapping not in get_args(MappingName):
            raise InvalidInput(f"mapping {self.mapping!r} is not one of {get_args(MappingName)}")
        if (self.mapping == "random") != (self.key is None):
            need = "needs a" if self.key is None else "takes no"
            raise InvalidInput(f"the {self.mapping} mapping {need} key")


def getter_of(field: object, shape: Shape, what: str = "key") -> Callable[[Any], Any]:
    """The function that a setting stands for: a field's name, a tuple of names, or itself."""
    if callable(field):
        return field
    names = field if isinstance(field, tuple) and len(field) > 1 else (field,)
    for name in names:
        if not isinstance(name, str):
            raise InvalidInput(
                f"{what} must be a field name or a function, or a tuple of several field names, "
                f"not {field!r}"
            )
        if shape.attributes is not None and name not in shape.attributes:
            raise InvalidInput(
                f"{what} {name!r} is not a field of {shape.name}, "
                f"which has {', '.join(sorted(shape.attributes)) or 'none'}"
            )
    getter: Any = operator.itemgetter if shape.classes == (dict,) else operator.attrgetter
    return getter(*names)  # type: ignore[no-any-return]
