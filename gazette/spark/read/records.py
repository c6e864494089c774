"""A topic's record, from a broker or from the bucket, and what a read takes from it."""

from dataclasses import replace

from gazette.message.catalog import list_partitions, record_of_whole
from gazette.message.lifecycle import topic_of
from gazette.message.record.document import TopicRecord, record_in
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from gazette.spark.connection import Connection
from gazette.spark.options import Location
from gazette.spark.read.options import ReadOptions


def specs_of(connection: Connection, location: Location) -> list[pb.JournalSpec]:
    if location.topic is not None:
        return connection.call(list_partitions(connection.client, location.topic))
    return [each.spec for each in connection.call(connection.client.list(location.selector))]


def record_of(connection: Connection, location: Location) -> TopicRecord | None:
    """A selector has one only if it selects just one whole topic."""
    if location.topic is None:
        return record_of_whole(specs_of(connection, location))
    return _record_of_topic(connection, location.topic)


def as_recorded(connection: Connection, options: ReadOptions, journal: str = "") -> ReadOptions:
    """With the UUID field of the journal's topic, or else of the read's, unless it names one."""
    if options.uuid_field_is_known:
        return options
    if topic := topic_of(journal):
        record = _record_of_topic(connection, topic)
    else:
        record = None if journal else record_of(connection, options.location)
    return replace(options, uuid_field=record.uuid_field) if record else options


def _record_of_topic(connection: Connection, topic: str) -> TopicRecord | None:
    if topic not in connection.records:
        first = pb.LabelSelector(include=label_set({"name": f"{topic}/part-000"}))
        listed = connection.call(connection.client.list(first))
        connection.records[topic] = record_in(each.spec for each in listed)
    return connection.records[topic]
