"""What one use of a topic does to its record: nothing, a new version, a warning or a refusal.

A writer is refused where it would put a key in another partition or write what the recorded type
cannot read, and an application where it would miss a loaded column by its spelling. Whatever else
is odd may be right, so it gets a warning.
"""

import hashlib
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from gazette.errors import InvalidInput
from gazette.message.framing.csv_rows import CsvRows
from gazette.message.record.comparing import Harm, merged, problem_reading
from gazette.message.record.document import Schema, TopicRecord, Version, within_limits
from gazette.message.record.schemas import (
    INFERRED,
    choices,
    fields_of,
    folded,
    required_of,
    schema_of,
    title_of,
    written_names,
)
from gazette.message.topic import Topic
from gazette.protocol.labels import CSV, JSON_LINES

# By a client, as an application's source, or by anything that publishes.
Use = Literal["read", "consume", "write"]


class Outcome(NamedTuple):
    record: TopicRecord
    warnings: list[str]


def declared_by(topic: Topic[Any]) -> TopicRecord:
    """The record that says just what the topic does."""
    is_protobuf = topic.shape.library == "protobuf"
    record = TopicRecord(topic.mapping, topic.uuid_field)
    if callable(topic.key):
        record = replace(record, key_function=getattr(topic.key, "__name__", "key"))
    elif topic.key:
        attributes = topic.key if isinstance(topic.key, tuple) else (topic.key,)
        names = [{a} if is_protobuf else written_names(topic.type, a) for a in attributes]
        if all(len(each) == 1 for each in names):
            record = replace(record, key=tuple(min(each) for each in names))
        else:
            record = replace(record, key_function=f"that gets {topic.key!r}")
    schema = None if is_protobuf else schema_of(topic.type)
    if schema and isinstance(topic.framing, CsvRows):
        # Other programs find a cell by its place here, and msgspec sorts a TypedDict's fields.
        columns = {name: schema["properties"][name] for name in topic.framing.names}
        required = [name for name in schema["required"] if name in columns]
        schema |= {"properties": columns, "required": required}
    return record if schema is None else with_schema(record, schema)


def with_schema(record: TopicRecord, schema: Schema) -> TopicRecord:
    digest = hashlib.sha256(msgspec.json.encode(schema, order="sorted")).hexdigest()[:16]
    return replace(record, versions=(Version(1, digest, schema),))


def reconcile(
    topic: Topic[Any], use: Use, record: TopicRecord | None, partitions: int, *, is_new: bool
) -> Outcome:
    """The record after this use. Raises InvalidInput if the use would do harm."""
    return _Review(topic, use, record, partitions, is_new).run()


class _Review:
    def __init__(
        self, topic: Topic[Any], use: Use, record: TopicRecord | None, count: int, is_new: bool
    ) -> None:
        self._topic, self._use, self._partitions = topic, use, count
        self._declared = declared_by(topic)
        self._warnings: list[str] = []
        self._record = record or replace(
            self._declared, versions=(), tentative_key=True, may_be_mixed=not is_new
        )

    def run(self) -> Outcome:
        self._review_uuid_field()
        if self._use != "read":
            self._review_key()
        if self._declared.versions:
            self._review_type(self._declared.versions[0])
        elif self._use != "read" and not self._record.versions:
            self._change(may_be_mixed=True)
        fitting = within_limits(self._record)
        if self._record.versions and not fitting.versions:
            self._warn("is too large a type to record, so other writers cannot be checked")
        return Outcome(fitting, self._warnings)

    def _change(self, **fields: Any) -> None:
        self._record = replace(self._record, **fields)

    def _warn(self, text: str) -> None:
        self._warnings.append(f"topic {self._topic.name!r}: {self._topic.shape.name} {text}")

    def _object(self, text: str) -> None:
        text = f"topic {self._topic.name!r} {text}"
        if self._use == "write":
            raise InvalidInput(
                f"{text}. For a change that is meant, use a new topic or, once every program "
                f"agrees, run `gazctl topics forget {self._topic.name}`"
            )
        self._warnings.append(text)

    def _review_uuid_field(self) -> None:
        old, new = self._record.uuid_field, self._declared.uuid_field
        if self._record.tentative_key:
            self._change(uuid_field=old if self._use == "read" else new)
        elif old.lower() != new.lower() and self._topic.framing.content_type == JSON_LINES:
            self._warnings.append(
                f"topic {self._topic.name!r} carries its UUIDs in {old!r}, but is declared with "
                f"uuid_field={new!r}; a reader that looks in another field than the writer's "
                "gets duplicates, ACKs and uncommitted messages"
            )

    def _review_key(self) -> None:
        old, new, name = self._record, self._declared, self._topic.name
        self._change(tentative_key=False)
        # A reader's key is kept until there is another, as a writer may just have left it out.
        if new.mapping != "random" and (old.tentative_key or old.mapping == "random"):
            self._change(key=new.key, key_function=new.key_function, mapping=new.mapping)
            if not old.tentative_key and self._partitions > 1:
                self._warnings.append(
                    f"topic {name!r} is now keyed by {new.describe_key()}; "
                    "whatever was published without a key lies in any partition"
                )
        elif old.tentative_key:
            # An application needs no key to read, so an older topic's writers may still have one.
            is_unknown = self._use == "consume" and old.may_be_mixed
            self._change(tentative_key=is_unknown or old.mapping != "random")
        elif self._partitions > 1 and old.mapping != "random":
            self._compare_keys(old, new)

    def _compare_keys(self, old: TopicRecord, new: TopicRecord) -> None:
        keyed = f"is keyed by {old.describe_key()}"
        if new.mapping == "random":
            if old.key_function and self._use == "write":
                self._object(f"{keyed}, so a writer without that key cannot place its messages")
        elif old.mapping != new.mapping:
            self._object(
                f"has the {old.mapping} mapping, but is declared with {new.mapping}, "
                "which looks for a key in another partition"
            )
        elif old.key and new.key and old.key != new.key and self._is_other_class(old, new):
            # The two fields may hold the same keys, so neither can place a file's records.
            keys = f"{old.describe_key()} or {new.describe_key()}"
            self._change(key=(), key_function=f"that gets {keys}, by the message's class")
            self._compare_keys(self._record, new)
        elif old.key and new.key and old.key != new.key:
            self._object(
                f"{keyed}, but is declared with the key {new.describe_key()}, "
                "so a key's messages would lie in several partitions"
            )
        elif old.key_function and new.key and self._use == "write":
            self._warnings.append(
                f"topic {self._topic.name!r} {keyed}; nothing can check that "
                f"{new.describe_key()} gives the same keys"
            )

    def _is_other_class(self, old: TopicRecord, new: TopicRecord) -> bool:
        """Whether this writer's class is none of those on record, by its name and its fields."""
        if self._use != "write" or not (old.schema and new.schema):
            return False
        problem = problem_reading(old.schema, new.schema)
        is_namesake = title_of(new.schema) in title_of(old.schema).split(" | ")
        return bool(problem and problem.harm > Harm.SOME and not is_namesake)

    def _review_type(self, declared: Version) -> None:
        old, new = self._record.schema, declared.schema
        if old is not None and old.get(INFERRED):
            self._check_spelling(old, new)
        if old is not None and self._record.tentative_schema and self._use != "read":
            if (problem := problem_reading(new, old)) and problem.harm > Harm.SOME:
                self._warn(f"may not read the topic's earlier messages: {problem.text}")
            old = None
        if old is None:
            self._add_version(declared, new)
            self._change(tentative_schema=self._use == "read", has_reader=False)
        elif self._use == "write":
            self._review_writer(old, declared)
        elif not self._record.tentative_schema:
            self._review_reader(old, declared)
        schema = self._record.schema or {}
        if self._use == "write":
            self._change(has_writer=True)
        elif not self._record.tentative_schema and not problem_reading(new, schema):
            needs_all = required_of(new) >= required_of(schema) and len(choices(schema)) == 1
            self._change(has_reader=self._record.has_reader or needs_all or new == schema)

    def _check_spelling(self, loaded: Schema, new: Schema) -> None:
        """A field with a default would pass over its column without a word."""
        columns, fields, name = fields_of(loaded), fields_of(new), self._topic.name
        unread = {folded(column): column for column in columns if column not in fields}
        missed = [field for field in fields if field not in columns and folded(field) in unread]
        if not missed:
            return
        column = unread[folded(missed[0])]
        text = (
            f"topic {name!r} was loaded before it had a type, and its column {column!r} does not "
            f"reach the field {missed[0]!r} of {title_of(new)}. Delete the topic (`gazctl topics "
            f"delete {name}`, or `gazette dev --reset` for all), start the application, and load "
            f"the files again; or declare the field with msgspec.field(name={column!r})"
        )
        if self._use == "consume":
            raise InvalidInput(text)
        self._warnings.append(text)

    def _review_writer(self, old: Schema, declared: Version) -> None:
        record, new = self._record, declared.schema
        recorded = f"{title_of(old)} (version {record.version})"
        self._check_columns(old, new)
        ahead, behind = problem_reading(old, new), problem_reading(new, old)
        if ahead and ahead.harm > Harm.SOME:
            # Two classes may share a topic that is read as dicts.
            is_edit = ahead.harm == Harm.CLASH or title_of(new) in title_of(old).split(" | ")
            if is_edit or record.has_reader:
                self._object(
                    f"holds {recorded}, whose readers would fail on this {title_of(new)}: "
                    f"{ahead.text}. A field may be added with a default, and removed once it "
                    "has one"
                )
        if self._is_known(declared):
            return
        if ahead and (ahead.harm > Harm.SOME or record.has_reader):
            self._warn(f"has messages that a reader of {recorded} fails on: {ahead.text}")
        elif behind and behind.harm > Harm.SOME:
            self._warn(f"cannot read the messages of {recorded}: {behind.text}")
        if (both := merged(old, new)) != old:
            self._add_version(declared, both)

    def _review_reader(self, old: Schema, declared: Version) -> None:
        """Files and requests must suit this application, and still suit any other."""
        new, has_writer = declared.schema, self._record.has_writer
        problem = problem_reading(new, old) or self._moved_column(old, new)
        if cannot_read := bool(problem and problem[0] > Harm.SOME):
            recorded = f"{title_of(old)} (version {self._record.version})"
            self._warn(f"cannot read the messages of {recorded}: {problem and problem[1]}")
        if self._use == "read" or self._is_known(declared) or (cannot_read and has_writer):
            return
        unnamed = [name for name in fields_of(old) if name not in fields_of(new)]
        if title_of(new) != title_of(old) and unnamed:  # It is a view of some of the fields.
            if self._topic.framing.content_type != CSV:
                self._add_version(declared, _with_view(old, new))
        elif cannot_read:
            self._add_version(declared, new)
        else:
            both = merged(old, new)
            if "required" in both and "required" in new:
                needed = [name for name in unnamed if name in required_of(old)]
                both = both | {"required": [*new["required"], *needed]}
                for name in needed if not has_writer else ():
                    self._warn(
                        f"has no field {name!r}, which files and requests must still give, as "
                        "another application may need it; to remove it, give it a default first"
                    )
            self._add_version(declared, both)

    def _check_columns(self, old: Schema, new: Schema) -> None:
        if moved := self._moved_column(old, new):
            self._object(f"holds CSV rows, and {moved[1]}; add columns at the end")

    def _moved_column(self, old: Schema, new: Schema) -> tuple[Harm, str] | None:
        """A row has no names, so a column is known by its place."""
        if self._topic.framing.content_type == CSV:
            before, now = list(fields_of(old)), list(fields_of(new))
            for place, name in enumerate(now):
                if name in before and before.index(name) != place:
                    return Harm.CLASH, f"the column {name!r} has moved"
        return None

    def _is_known(self, declared: Version) -> bool:
        return any(each.declared == declared.declared for each in self._record.versions)

    def _add_version(self, declared: Version, schema: Schema) -> None:
        versions = self._record.versions
        if versions and versions[-1].schema == schema:
            return
        added = Version(self._record.version + 1, declared.declared, schema)
        self._change(versions=(*versions, added))


def _with_view(old: Schema, view: Schema) -> Schema:
    """The view's own fields get their types. None of those is required, as writers may lack it."""
    if "properties" not in old or "properties" not in view:
        return old
    added = {name: f for name, f in view["properties"].items() if name not in old["properties"]}
    needed = [name for name in view["required"] if name not in (*added, *old["required"])]
    return old | {"properties": old["properties"] | added, "required": [*old["required"], *needed]}
