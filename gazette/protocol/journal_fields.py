"""The fields of a JournalSpec that a YAML directory passes down, and how each is written."""

from collections.abc import Mapping
from typing import Any

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.spec_fields import DURATION, Field, Settings, label_entries, label_settings
from gazette.protocol.yaml_source import Value

SUSPEND_LEVELS = dict(pb.JournalSpec.Suspend.Level.items())
_CODECS = {name: value for name, value in pb.CompressionCodec.items() if value != pb.INVALID}
_FLAGS = dict(pb.JournalSpec.Flag.items())


def _enum(choices: Mapping[str, int]) -> Field:
    names = {number: name for name, number in choices.items()}
    return Field(lambda value: value.choice(choices), lambda number: names.get(number, number))


def _read_retention(value: Value) -> int:
    """Elsewhere a bare number is nanoseconds, as in Go. Here that would have everything pruned."""
    if (nanos := value.nanoseconds()) and not value.text()[-1].isalpha():
        raise value.error("needs a unit; write it like 3600s, 12h or 7d")
    return nanos


# In the order of output.
SPEC_FIELDS = {
    "replication": Field(lambda value: value.integer(32)),
    "flags": _enum(_FLAGS),
    "max_append_rate": Field(Value.size),
}
FRAGMENT_FIELDS = {
    "length": Field(Value.size),
    "compression_codec": _enum(_CODECS),
    "stores": Field(lambda value: [item.text() for item in value.items()], list, list),
    "refresh_interval": DURATION,
    "retention": DURATION._replace(from_yaml=_read_retention),
    "flush_interval": DURATION,
    "path_postfix_template": Field(Value.text),
}
NODE_KEYS = (
    "comment",
    "delete",
    "name",
    "replication",
    "labels",
    "fragment",
    "flags",
    "max_append_rate",
    "suspend",
    "revision",
    "children",
)


def settings_of(spec: pb.JournalSpec) -> Settings:
    settings = label_settings(spec.labels)
    for group, message, fields in (
        ("", spec, SPEC_FIELDS),
        ("fragment", spec.fragment, FRAGMENT_FIELDS),
    ):
        for name, field in fields.items():
            if value := field.from_wire(getattr(message, name)):
                settings[group, name] = value
    return settings


def spec_of(name: str, settings: Settings) -> pb.JournalSpec:
    return pb.JournalSpec(
        name=name,
        labels=pb.LabelSet(labels=[pb.Label(**label) for label in label_entries(settings)]),
        fragment=pb.JournalSpec.Fragment(**_converted(settings, "fragment", to_yaml=False)),
        **_converted(settings, "", to_yaml=False),
    )


def yaml_of(settings: Settings) -> dict[str, Any]:
    return {
        "labels": label_entries(settings),
        "fragment": _converted(settings, "fragment", to_yaml=True),
        **_converted(settings, "", to_yaml=True),
    }


def _converted(settings: Settings, group: str, *, to_yaml: bool) -> dict[str, Any]:
    return {
        name: (field.to_yaml if to_yaml else field.to_wire)(settings[group, name])
        for name, field in (FRAGMENT_FIELDS if group else SPEC_FIELDS).items()
        if (group, name) in settings
    }
