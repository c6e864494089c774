"""Where a source stands in each partition, and whether Kafka still has what comes next. No I/O."""

import zlib

import msgspec

from gazette.errors import DataError

FORMAT = 1


class Place(msgspec.Struct, frozen=True, array_like=True):
    offset: int
    """The first that has not been read."""
    last: int = -1
    """The offset of the last record read. Transactions' markers may have followed it."""
    mark: int = 0
    """Tells that record from another that has taken its offset since."""


class Cursor(msgspec.Struct, frozen=True):
    format: int
    topic: str
    topic_id: str
    places: dict[int, Place]


def mark_of(value: bytes | None, timestamp: int) -> int:
    return zlib.crc32(value or b"", timestamp & 0xFFFFFFFF)


def check_same_topic(cursor: Cursor, topic: str, topic_id: str) -> None:
    if cursor.format != FORMAT:
        raise DataError(f"its cursor has format {cursor.format}, not {FORMAT}; upgrade Gazette")
    if (cursor.topic, cursor.topic_id) != (topic, topic_id):
        change = (
            f"it has been reading Kafka topic {cursor.topic!r}, and is now given {topic!r}"
            if cursor.topic != topic
            else f"Kafka topic {topic!r} has been deleted and created again, or is in another "
            f"cluster (its id was {cursor.topic_id}, and is {topic_id})"
        )
        raise DataError(
            f"{change}. Its offsets mean nothing there; to read that topic, give the source a "
            "new name"
        )


def removed(topic: str, partition: int, place: Place, earliest: int) -> DataError:
    return DataError(
        f"offsets {place.offset} to {earliest - 1} of partition {partition} of Kafka topic "
        f"{topic!r} were removed, by retention or by hand, before they were read. "
        + _way_on(partition, place)
    )


def truncated(topic: str, partition: int, place: Place, evidence: str) -> DataError:
    return DataError(
        f"partition {partition} of Kafka topic {topic!r} has been truncated, as after an unclean "
        f"election: it was read up to offset {place.offset}, but {evidence}. Records that took "
        f"the place of the lost ones will not be read. {_way_on(partition, place)}"
    )


def _way_on(partition: int, place: Place) -> str:
    return f"To go on without them, give the source accept_loss={{{partition}: {place.offset}}}"
