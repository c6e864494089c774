"""What the Kafka connectors read back: a sink's checkpoint records, and a source's records."""

import msgspec

from gazette.connectors.kafka import checkpoints
from gazette.connectors.kafka.records import Decoder, Undecoded
from tests.fuzz.target import Refusal, Target

_BETWEEN = b"\n--\n"


def checkpoint_seeds():
    for size in (4, 100):
        yield _BETWEEN.join(value for _, value in checkpoints.records_of("s", b"checkpoint", size))


def check_checkpoint(data):
    latest = {b"s/%d" % index: value for index, value in enumerate(data.split(_BETWEEN))}
    with Refusal() as refused:
        found = checkpoints.assemble("s", latest)
    if refused or found is None:
        return False
    assert checkpoints.assemble("s", dict(checkpoints.records_of("s", found, 7))) == found
    return True


def check_record(data):
    """A value that is refused is kept, and any record comes back whole from a dead letter."""
    record = Undecoded(data[:3], data, [("name", data[-3:])], 1, 2, 3)
    message = Decoder("json", None, lambda each: [each.value]).message_of(record)
    if not (is_accepted := isinstance(message, list)):
        assert message.raw == data
    assert Undecoded.in_letter(msgspec.json.encode(record)) == record
    return is_accepted


TARGETS = [
    Target("kafka-checkpoint", check_checkpoint, checkpoint_seeds, (_BETWEEN,)),
    Target("kafka-record", check_record, lambda: [b'{"a": [1, null, "\\u00e9"]}', b"{"]),
]
