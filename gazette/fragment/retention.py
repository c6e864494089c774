"""Which fragments have outlived their journal's retention. No I/O."""

from collections.abc import Iterable
from typing import TypeVar

from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import to_seconds
from gazette.protocol.labels import CONTENT_TYPE, RECOVERY_LOG, value_of

F = TypeVar("F", Fragment, pb.Fragment)


def expired(spec: pb.JournalSpec, fragments: Iterable[F], now: float) -> list[F]:
    """The persisted fragments that may be deleted at the Unix time `now`.

    None without a retention, and none of a recovery log, whose oldest files may still be live.
    """
    retention = to_seconds(spec.fragment.retention)
    if retention <= 0 or value_of(spec.labels, CONTENT_TYPE) == RECOVERY_LOG:
        return []
    stored = [f for f in fragments if _is_persisted(f)]
    end = max((f.end for f in stored), default=0)
    # Brokers that start afresh learn the journal's end from its last fragment or its suspension.
    # With neither, they would give its offsets to other bytes.
    spare = stored if spec.suspend.offset >= end else [f for f in stored if f.end < end]
    return [f for f in spare if now - f.mod_time >= retention]


def _is_persisted(fragment: Fragment | pb.Fragment) -> bool:
    store = fragment.store if isinstance(fragment, Fragment) else fragment.backing_store
    return bool(store and fragment.mod_time)
