"""What a message type looks like from outside: its classes and the names of its fields."""

from dataclasses import dataclass
from typing import Any, Literal

from google.protobuf.message import Message as Protobuf
from msgspec import inspect

from gazette.errors import InvalidInput
from gazette.message.names import with_all_names


@dataclass(frozen=True)
class Shape:
    name: str
    classes: tuple[type, ...]  # A message is an instance of one of these.
    attributes: frozenset[str] | None  # The fields that every message has; None for a plain dict.
    encoded_names: frozenset[str]  # Every field, as it is named in a journal.
    library: Literal["msgspec", "pydantic", "protobuf"] = "msgspec"

    @classmethod
    def of(cls, message_type: Any) -> "Shape":
        """Raises InvalidInput unless the type is made of named fields, beside which a UUID fits."""
        name = message_type.__name__ if isinstance(message_type, type) else repr(message_type)
        if isinstance(message_type, type) and issubclass(message_type, Protobuf):
            fields = frozenset(message_type.DESCRIPTOR.fields_by_name)
            return cls(name, (message_type,), fields, fields, "protobuf")
        if hasattr(message_type, "__pydantic_fields__"):
            return _of_pydantic(name, message_type)
        try:
            info = inspect.type_info(with_all_names(message_type))
        except (TypeError, NameError) as error:
            raise InvalidInput(f"{name} cannot be a message type: {error}") from None
        if isinstance(info, inspect.DictType):
            return cls(name, (dict,), None, frozenset())

        classes: list[type] = []
        attributes: list[frozenset[str]] = []
        encoded_names: set[str] = set()
        for member in info.types if isinstance(info, inspect.UnionType) else (info,):
            if not isinstance(
                member, inspect.StructType | inspect.DataclassType | inspect.TypedDictType
            ):
                raise InvalidInput(
                    f"{name} cannot be a message type; use a subclass of gazette.Message, "
                    "a dataclass, an attrs class, a Pydantic model, a protobuf class or dict"
                )
            if isinstance(member, inspect.StructType):
                if member.array_like or member.forbid_unknown_fields:
                    raise InvalidInput(
                        f"{name} leaves no room for a UUID beside its fields; "
                        "drop array_like and forbid_unknown_fields"
                    )
                if member.tag_field:
                    encoded_names.add(member.tag_field)
            is_dict = isinstance(member, inspect.TypedDictType)
            classes.append(dict if is_dict else getattr(member.cls, "__origin__", member.cls))
            attributes.append(frozenset(field.name for field in member.fields))
            encoded_names.update(field.encode_name for field in member.fields)
        return cls(
            name, tuple(classes), frozenset.intersection(*attributes), frozenset(encoded_names)
        )


def _of_pydantic(name: str, model: Any) -> Shape:
    if getattr(model, "__pydantic_root_model__", False):
        raise InvalidInput(f"{name} cannot be a message type, as a RootModel has no named fields")
    fields = model.__pydantic_fields__
    written = {attribute: f.serialization_alias or attribute for attribute, f in fields.items()}
    for attribute, field in fields.items():
        choices = getattr(field.validation_alias, "choices", [field.validation_alias])
        if written[attribute] not in (attribute, *choices):
            raise InvalidInput(
                f"{name}.{attribute} is written as {written[attribute]!r}, but not read by that "
                "name; give it alias=, not serialization_alias="
            )
    return Shape(name, (model,), frozenset(fields), frozenset(written.values()), "pydantic")
