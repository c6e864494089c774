"""Journal specs as a YAML tree, in which a directory holds what its journals share."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.journal_fields import (
    FRAGMENT_FIELDS,
    NODE_KEYS,
    SPEC_FIELDS,
    SUSPEND_LEVELS,
    settings_of,
    spec_of,
    yaml_of,
)
from gazette.protocol.spec_fields import Settings, read_labels, shared_settings, without_zeros
from gazette.protocol.validation import InvalidField, validate
from gazette.protocol.validation.fields import shown
from gazette.protocol.yaml_source import Value, dump_yaml, parse_yaml

_YAML_FIELD_OF = {"expect_mod_revision": "revision", "delete": "name"}


def changes_from_yaml(content: bytes | str, source: str) -> list[pb.ApplyRequest.Change]:
    """The valid changes that a file asks for, by journal name. `source` names it in errors."""
    leaves: dict[str, _Entry] = {}
    for leaf in _read_tree(parse_yaml(content, source), _Entry()):
        if earlier := leaves.get(leaf.name):
            line = earlier.places["name"].line
            raise leaf.places["name"].error(f"{leaf.name} is already listed on line {line}")
        leaves[leaf.name] = leaf
    return [_change_of(leaves[name]) for name in sorted(leaves)]


@dataclass
class _Entry:
    """A node with all that it inherits, and where in the file each field was set."""

    name: str = ""
    delete: bool = False
    revision: int = 0
    suspend: pb.JournalSpec.Suspend | None = None
    settings: Settings = field(default_factory=dict)
    places: dict[str, Value] = field(default_factory=dict)


def _read_tree(node: Value, parent: _Entry) -> Iterator[_Entry]:
    fields = node.fields(NODE_KEYS)
    entry = _read_entry(fields, parent)
    place = fields.get("name", node)
    children = fields["children"].items() if "children" in fields else []
    if not entry.name.startswith(parent.name):
        raise place.error(f"a child needs its full name, which begins with {shown(parent.name)}")
    if entry.name and not entry.name.endswith("/"):
        if children:
            raise place.error(f"{shown(entry.name)} has children, so it must end in '/'")
        yield entry
    elif not children:
        raise place.error("a journal needs a name that does not end in '/'; a directory, children")
    elif entry.revision:
        raise fields["revision"].error("belongs on each journal, not on a directory")
    for child in children:
        yield from _read_tree(child.renamed(""), entry)


def _read_entry(fields: dict[str, Value], parent: _Entry) -> _Entry:
    entry = _Entry(
        name=fields["name"].text() if "name" in fields else "",
        delete=fields["delete"].boolean() if "delete" in fields else parent.delete,
        revision=fields["revision"].integer() if "revision" in fields else 0,
        suspend=_read_suspend(fields["suspend"]) if "suspend" in fields else None,
        settings=dict(parent.settings),
        places=parent.places | {key: fields[key] for key in fields if key not in SPEC_FIELDS},
    )
    fragment = fields["fragment"].fields(FRAGMENT_FIELDS) if "fragment" in fields else {}
    for group, given, known in (("", fields, SPEC_FIELDS), ("fragment", fragment, FRAGMENT_FIELDS)):
        for name in filter(given.__contains__, known):
            value = known[name].from_yaml(given[name])
            # A zero inherits as if it were absent, but an empty list of stores overrides.
            if value or value == [] or (group, name) not in entry.settings:
                entry.settings[group, name] = value
                entry.places[given[name].field] = given[name]
            elif name == "retention" and entry.settings[group, name]:
                raise given[name].error(
                    "0 would inherit the directory's retention, and not keep everything; "
                    "move the retention from the directory to the journals that want it"
                )
    if "labels" in fields:
        entry.settings |= read_labels(fields["labels"])
    return entry


def _read_suspend(suspend: Value) -> pb.JournalSpec.Suspend:
    fields = suspend.fields(("level", "offset"))
    level = fields["level"].choice(SUSPEND_LEVELS) if "level" in fields else 0
    offset = fields["offset"].integer() if "offset" in fields else 0
    return pb.JournalSpec.Suspend(
        level=pb.JournalSpec.Suspend.Level.ValueType(level), offset=offset
    )


def _change_of(leaf: _Entry) -> pb.ApplyRequest.Change:
    change = pb.ApplyRequest.Change(expect_mod_revision=leaf.revision)
    if leaf.delete:
        change.delete = leaf.name
    else:
        change.upsert.CopyFrom(spec_of(leaf.name, leaf.settings))
        if leaf.suspend is not None:
            change.upsert.suspend.CopyFrom(leaf.suspend)
    try:
        validate(change)
    except InvalidField as error:
        path = re.sub(r"^upsert\.|\[\d+\]|(?<=labels)\..*|(?<=suspend)\..*", "", error.path)
        path = _YAML_FIELD_OF.get(path, path)
        if path == "name":
            raise leaf.places[path].error(error.problem) from None
        if path in leaf.places:
            raise leaf.places[path].error(f"{error.problem} (journal {leaf.name})") from None
        problem = error.problem if leaf.delete else "set it here or on a parent"
        place = leaf.places["name"].renamed(path)
        raise place.error(f"is missing for {leaf.name}; {problem}") from None
    return change


def listing_to_yaml(journals: Iterable[pb.ListResponse.Journal]) -> str:
    """A tree that applies as it stands, with each shared setting moved as far up as it can go."""
    ordered = sorted(journals, key=lambda journal: journal.spec.name)
    return dump_yaml(_document(_tree_of(ordered)) if ordered else {})


@dataclass
class _Branch:
    name: str
    settings: Settings
    own: dict[str, Any]


def _tree_of(journals: list[pb.ListResponse.Journal]) -> _Branch:
    if len(journals) == 1:
        return _leaf_of(journals[0])
    directory = _shared_directory(journals[0].spec.name, journals[-1].spec.name)

    def next_segment(journal: pb.ListResponse.Journal) -> tuple[str, str]:
        return journal.spec.name.removeprefix(directory).partition("/")[:2]

    children = [_tree_of(list(group)) for _, group in itertools.groupby(journals, next_segment)]
    shared = shared_settings([child.settings for child in children])
    for child in children:
        child.settings = {key: value for key, value in child.settings.items() if key not in shared}
    return _Branch(directory, shared, {"children": [_document(child) for child in children]})


def _leaf_of(journal: pb.ListResponse.Journal) -> _Branch:
    own: dict[str, Any] = {"revision": journal.mod_revision}
    suspend = journal.spec.suspend
    level = suspend.level and pb.JournalSpec.Suspend.Level.Name(suspend.level)
    own["suspend"] = without_zeros({"level": level, "offset": suspend.offset})
    return _Branch(journal.spec.name, settings_of(journal.spec), own)


def _shared_directory(first: str, last: str) -> str:
    pairs = zip(first.split("/")[:-1], last.split("/")[:-1], strict=False)
    return "".join(f"{a}/" for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _document(branch: _Branch) -> dict[str, Any]:
    values = {"name": branch.name, **yaml_of(branch.settings), **branch.own}
    return without_zeros({key: values.get(key) for key in NODE_KEYS})
