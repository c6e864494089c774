"""Label sets: sorted (name, value) pairs that describe journals and shards, and hold registers."""

from collections.abc import Iterable, Mapping

from gazette.protocol import broker_pb2 as pb

CONTENT_TYPE = "content-type"
MESSAGE_TYPE = "app.gazette.dev/message-type"
MESSAGE_SUBTYPE = "app.gazette.dev/message-subtype"
MANAGED_BY = "app.gazette.dev/managed-by"
INSTANCE = "app.gazette.dev/instance"
REGION = "app.gazette.dev/region"
SINGLE_VALUED = (CONTENT_TYPE, MESSAGE_TYPE, MESSAGE_SUBTYPE, MANAGED_BY, INSTANCE, REGION)
# On a journal that is being deleted. Its values are the journal's stores, percent-encoded.
DELETING = "gazette-streams/deleting-v1"
# The count that the topic's creator intended. It tells a half-made topic from a smaller one.
PARTITIONS = "gazette-streams/partitions"

JSON_LINES = "application/x-ndjson"
CSV = "text/csv"
FIXED_PROTOBUF = "application/x-protobuf-fixed"
AVRO = "application/x-avro-fixed"
RECOVERY_LOG = "application/x-gazette-recoverylog"


def label_set(labels: Mapping[str, str | Iterable[str]]) -> pb.LabelSet:
    return sorted_set(
        pb.Label(name=name, value=value)
        for name, values in labels.items()
        for value in ([values] if isinstance(values, str) else values)
    )


def sorted_set(labels: Iterable[pb.Label]) -> pb.LabelSet:
    """The labels in wire order, without duplicates."""
    # Code points sort as their UTF-8 bytes do, which is the order that the protocol asks for.
    distinct = {(label.name, label.value, label.prefix): label for label in labels}
    return pb.LabelSet(labels=[distinct[key] for key in sorted(distinct)])


def values_of(labels: pb.LabelSet, name: str) -> list[str]:
    return [label.value for label in labels.labels if label.name == name]


def value_of(labels: pb.LabelSet, name: str) -> str:
    """The first value of a name, or "" if there is none."""
    return next((label.value for label in labels.labels if label.name == name), "")


def labelled_count(spec: pb.JournalSpec) -> int:
    """The number of partitions of the journal's topic, or 0 if it does not say."""
    count = value_of(spec.labels, PARTITIONS)
    return int(count) if count.isdecimal() else 0


def is_being_deleted(spec: pb.JournalSpec) -> bool:
    return bool(values_of(spec.labels, DELETING))


def with_label(labels: pb.LabelSet, name: str, value: str) -> pb.LabelSet:
    """A copy in which `name` has just this value."""
    return union(label_set({name: value}), labels)


def union(winner: pb.LabelSet, other: pb.LabelSet) -> pb.LabelSet:
    """Every name of either set. A name in both has the winner's values alone."""
    taken = {label.name for label in winner.labels}
    kept = (label for label in other.labels if label.name not in taken)
    return sorted_set([*winner.labels, *kept])


def subtract(labels: pb.LabelSet, other: pb.LabelSet) -> pb.LabelSet:
    """Drop each name that has exactly the same values in `other`."""
    names = {label.name for label in other.labels}
    same = {name for name in names if values_of(labels, name) == values_of(other, name)}
    return pb.LabelSet(labels=[label for label in labels.labels if label.name not in same])
