"""What the primary decides about an append, as plain functions."""

from gazette.errors import InvalidInput
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import labels, selectors

MAX_REGISTERS_SIZE = 16 << 10
DEFAULT_IDLE_SECONDS = 24 * 3600  # Before a journal without a flush interval counts as flushed.


def is_writable(spec: pb.JournalSpec) -> bool:
    return spec.flags != pb.JournalSpec.O_RDONLY


def is_readable(spec: pb.JournalSpec) -> bool:
    return spec.flags != pb.JournalSpec.O_WRONLY


def admit(
    request: pb.AppendRequest,
    spec: pb.JournalSpec,
    registers: pb.LabelSet,
    spool_end: int,
    index_end: int,
    is_awaited: bool = False,
) -> tuple[pb.Status.ValueType, int]:
    """Whether the append may proceed, and the offset at which it then begins."""
    # Empty registers pass any check: they were never set, or were lost with every replica.
    if (
        request.HasField("check_registers")
        and registers.labels
        and not selectors.matches(request.check_registers, registers)
    ):
        return pb.REGISTER_MISMATCH, spool_end
    begin = max(spool_end, spec.suspend.offset)
    head = max(begin, index_end)
    # A broker that is cut off may hold still later bytes, so only an operator may move on.
    if (is_awaited or begin < head) and is_writable(spec):
        return pb.INDEX_HAS_GREATER_OFFSET, begin
    return (pb.OK if request.offset in (0, head) else pb.WRONG_APPEND_OFFSET), begin


def next_registers(
    request: pb.AppendRequest, registers: pb.LabelSet, has_content: bool
) -> pb.LabelSet:
    if not (request.HasField("union_registers") or request.HasField("subtract_registers")):
        return registers
    if not has_content:
        raise InvalidInput(f"journal {request.journal}: an empty append cannot change registers")
    kept = labels.subtract(registers, request.subtract_registers)
    updated = labels.union(request.union_registers, kept)
    if updated.ByteSize() > MAX_REGISTERS_SIZE:
        raise InvalidInput(
            f"journal {request.journal}: its registers would take {updated.ByteSize()} bytes; "
            f"the limit is {MAX_REGISTERS_SIZE}"
        )
    return updated


def is_roll_due(
    fragment: Fragment,
    spec: pb.JournalSpec.Fragment,
    index_begin: int,
    first_commit_time: float,
    now: float,
) -> bool:
    """Asked only between appends, so that every fragment begins at a message."""
    if not fragment.length:
        return fragment.codec != spec.compression_codec
    # The first write goes to the store early: after losing every replica, a journal that has
    # nothing stored would pass for a new one.
    if fragment.length > spec.length or fragment.begin == index_begin:
        return True
    interval = spec.flush_interval.seconds
    return bool(interval) and first_commit_time // interval != now // interval


def suspension(
    spec: pb.JournalSpec,
    spool: Fragment,
    last: Fragment | None,
    *,
    is_listed: bool,
    is_forced: bool,
    now: float,
) -> "pb.JournalSpec.Suspend.Level.ValueType":
    """How far a journal may be suspended, given the last fragment of its index."""
    if last is None and not spool.length and is_listed:
        return pb.JournalSpec.Suspend.FULL
    age = spec.fragment.flush_interval.seconds or DEFAULT_IDLE_SECONDS
    is_flushed = last and last.store and not spool.length and now - last.mod_time >= age
    return (
        pb.JournalSpec.Suspend.PARTIAL if is_forced or is_flushed else pb.JournalSpec.Suspend.NONE
    )


STARTING_CREDIT_SECONDS = 1.0
MOST_CREDIT_SECONDS = 10.0
WRITERS_REMEMBERED = 512


class RateLimit:
    """A token bucket that may go into debt, so that a chunk of any size passes in the end."""

    def __init__(self) -> None:
        self._rate = 0
        self._balance = 0.0
        self._as_of = 0.0

    def charge(self, size: int, rate: int, now: float) -> float:
        """The seconds for which a chunk must wait. A rate of 0 is unlimited."""
        if rate != self._rate:
            self._rate, self._balance, self._as_of = rate, rate * STARTING_CREDIT_SECONDS, now
        if not rate:
            return 0.0
        earned = (now - self._as_of) * rate
        self._balance = min(self._balance + earned, rate * MOST_CREDIT_SECONDS) - size
        self._as_of = now
        return max(-self._balance / rate, 0.0)

    def forgive(self) -> None:
        """The wait was cut short. The next append does not inherit it."""
        self._balance = max(self._balance, 0.0)


def lowest_rate(*rates: int) -> int:
    return min(filter(None, rates), default=0)


class Attempts:
    """An attempt that its writer gave up on must not land after the writer's later ones."""

    def __init__(self) -> None:
        self._highest: dict[int, int] = {}  # The least recently heard first.

    def admit(self, writer: int, attempt: int) -> bool:
        if not writer:
            return True
        highest = self._highest[writer] = max(self._highest.pop(writer, 0), attempt)
        if len(self._highest) > WRITERS_REMEMBERED:
            del self._highest[next(iter(self._highest))]
        return attempt == highest
