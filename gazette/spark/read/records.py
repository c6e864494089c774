"""A topic's record, from a broker or from the bucket, and what a read takes from it."""

from dataclasses import replace

from gazette.message.catalog import list_partitions, record_of_whole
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
    first = pb.LabelSelector(include=label_set({"name": f"{location.topic}/part-000"}))
    return record_in(each.spec for each in connection.call(connection.client.list(first)))


def as_recorded(connection: Connection, options: ReadOptions) -> ReadOptions:
    """With the topic's own UUID field, unless the read names one."""
    if options.uuid_field_is_known or not connection.bucket:
        return options
    record = record_of(connection, options.location)
    uuid_field = record.uuid_field if record else options.uuid_field
    return replace(options, uuid_field=uuid_field, uuid_field_is_known=True)
