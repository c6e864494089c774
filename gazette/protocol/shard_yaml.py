"""Shard specs as YAML: a list of shards, and what they have in common."""

import re
from collections.abc import Iterable
from typing import Any

from gazette.protocol import broker_pb2 as pb
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.spec_fields import (
    DURATION,
    Field,
    Settings,
    label_entries,
    label_settings,
    read_labels,
    shared_settings,
    without_zeros,
)
from gazette.protocol.validation import InvalidField, validate
from gazette.protocol.yaml_source import Value, dump_yaml, parse_yaml


def _read_sources(sources: Value) -> list[dict[str, Any]]:
    found: dict[str, int] = {}
    for item in sources.items():
        fields = item.fields(("journal", "min_offset"))
        source = cpb.ShardSpec.Source(
            journal=fields["journal"].text() if "journal" in fields else "",
            min_offset=fields["min_offset"].integer() if "min_offset" in fields else 0,
        )
        try:
            validate(source)
        except InvalidField as error:
            raise item.renamed(f"sources.{error.path}").error(error.problem) from None
        if source.journal in found:
            raise item.error(f"{source.journal} is listed twice")
        found[source.journal] = source.min_offset
    return [_source(journal, found[journal]) for journal in sorted(found)]


def _source(journal: str, min_offset: int) -> dict[str, Any]:
    return without_zeros({"journal": journal, "min_offset": min_offset})


def _read_count(value: Value) -> int:
    if (count := value.integer(33)) < 0:
        raise value.error("must not be negative")
    return count


_FIELDS = {
    "sources": Field(
        _read_sources, from_wire=lambda wire: [_source(s.journal, s.min_offset) for s in wire]
    ),
    "recovery_log_prefix": Field(Value.text),
    "hint_prefix": Field(Value.text),
    "hint_backups": Field(lambda value: value.integer(32)),
    "max_txn_duration": DURATION,
    "min_txn_duration": DURATION,
    "disable": Field(Value.boolean),
    "hot_standbys": Field(_read_count),
    "disable_wait_for_ack": Field(Value.boolean),
    "ring_buffer_size": Field(_read_count),
    "read_channel_size": Field(_read_count),
}
# In the order of output.
_COMMON_KEYS = (*list(_FIELDS)[:-3], "labels", *list(_FIELDS)[-3:])
_SHARD_KEYS = ("comment", "delete", "id", *_COMMON_KEYS, "revision")
_YAML_FIELD_OF = {"expect_mod_revision": "revision", "delete": "id"}


def changes_from_yaml(content: bytes | str, source: str) -> list[cpb.ApplyRequest.Change]:
    """The valid changes that a file asks for, by shard id. `source` names it in errors."""
    root = parse_yaml(content, source)
    top = root.fields(("common", "shards"))
    common = top["common"].fields(_COMMON_KEYS) if "common" in top else {}
    inherited = _read_settings(common)
    changes: dict[str, cpb.ApplyRequest.Change] = {}
    lines: dict[str, int] = {}
    for entry in top["shards"].items() if "shards" in top else []:
        fields = entry.renamed("").fields(_SHARD_KEYS)
        if "id" not in fields:
            raise entry.error("a shard needs an id")
        shard = fields["id"].text()
        if shard in lines:
            raise fields["id"].error(f"{shard} is already listed on line {lines[shard]}")
        lines[shard] = fields["id"].line
        if (
            inherited.get(("", "disable"))
            and "disable" in fields
            and not fields["disable"].boolean()
        ):
            raise fields["disable"].error(
                "false would inherit true; move `disable` from common to the shards that want it"
            )
        changes[shard] = _change_of(fields, inherited | _read_settings(fields))
        _check(changes[shard], shard, common | fields)
    if not changes:
        raise root.error("lists no shards; put them under 'shards:'")
    return [changes[shard] for shard in sorted(changes)]


def _read_settings(fields: dict[str, Value]) -> Settings:
    settings = read_labels(fields["labels"]) if "labels" in fields else {}
    for name in filter(fields.__contains__, _FIELDS):
        if value := _FIELDS[name].from_yaml(fields[name]):  # A zero inherits as if it were absent.
            settings["", name] = value
    return settings


def _change_of(fields: dict[str, Value], settings: Settings) -> cpb.ApplyRequest.Change:
    shard = fields["id"].text()
    revision = fields["revision"].integer() if "revision" in fields else 0
    if "delete" in fields and fields["delete"].boolean():
        return cpb.ApplyRequest.Change(expect_mod_revision=revision, delete=shard)
    values = {name: _FIELDS[name].to_wire(v) for (group, name), v in settings.items() if not group}
    labels = pb.LabelSet(labels=[pb.Label(**label) for label in label_entries(settings)])
    spec = cpb.ShardSpec(id=shard, labels=labels, **values)
    return cpb.ApplyRequest.Change(expect_mod_revision=revision, upsert=spec)


def _check(change: cpb.ApplyRequest.Change, shard: str, places: dict[str, Value]) -> None:
    try:
        validate(change)
    except InvalidField as error:
        path = re.sub(r"^upsert\.|[.\[].*", "", error.path)
        path = _YAML_FIELD_OF.get(path, path) if shard else "id"
        if path == "id":
            raise places[path].error(error.problem) from None
        if path in places:
            raise places[path].error(f"{error.problem} (shard {shard})") from None
        problem = error.problem if change.delete else "set it here or under common"
        raise places["id"].renamed(path).error(f"is missing for {shard}; {problem}") from None


def listing_to_yaml(shards: Iterable[cpb.ListResponse.Shard]) -> str:
    """A document that applies as it stands, with what all the shards share under `common`."""
    ordered = sorted(shards, key=lambda shard: shard.spec.id)
    specs = [_settings_of(shard.spec) for shard in ordered]
    common = shared_settings(specs)
    entries = [
        _document(
            {key: value for key, value in settings.items() if key not in common},
            id=shard.spec.id,
            revision=shard.mod_revision,
        )
        for shard, settings in zip(ordered, specs, strict=True)
    ]
    return dump_yaml({"common": _document(common), "shards": entries})


def _settings_of(spec: cpb.ShardSpec) -> Settings:
    values = {name: field.from_wire(getattr(spec, name)) for name, field in _FIELDS.items()}
    return label_settings(spec.labels) | {("", k): v for k, v in without_zeros(values).items()}


def _document(settings: Settings, **own: Any) -> dict[str, Any]:
    values = {name: _FIELDS[name].to_yaml(v) for (group, name), v in settings.items() if not group}
    values |= {"labels": label_entries(settings), **own}
    return without_zeros({key: values.get(key) for key in _SHARD_KEYS})
