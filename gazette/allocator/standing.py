"""A member's part in early eviction, kept as a last field of its value in etcd. No I/O.

Go Gazette skips the field when it reads, and never writes it.
"""

from enum import IntEnum

from gazette.etcd.operations import Check, KeyValue, ModRevisionIs, Op, Put

_TAG = b"\xa0\x06"  # Protobuf's field 100, a varint.


class Standing(IntEnum):
    ALOOF = 0  # Neither watches nor answers: a Go member, or a value that we do not know.
    WATCHED = 1
    QUESTIONED = 2  # A witness takes it for dead, and will evict it unless it answers.
    EXEMPT = 3  # Watches others, but is not watched.


def standing_of(value: bytes) -> Standing:
    known = value[-3:-1] == _TAG and value[-1] <= max(Standing)
    return Standing(value[-1]) if known else Standing.ALOOF


def with_standing(value: bytes, standing: Standing) -> bytes:
    return (value[:-3] if standing_of(value) else value) + _TAG + bytes([standing])


def restate(member: KeyValue, standing: Standing) -> tuple[list[Check], list[Op]]:
    """A transaction that holds only while the key is as we saw it, so for that one incarnation."""
    put = Put(member.key, with_standing(member.value, standing), keep_lease=True)
    return [ModRevisionIs(member.key, member.mod_revision)], [put]
