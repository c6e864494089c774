"""What a broker's statuses mean to a caller."""

from gazette.errors import Conflict, DataError, Fenced, InvalidInput, NotFound
from gazette.journal.retries import Setback
from gazette.protocol import broker_pb2 as pb


class UncertainHead(DataError):
    """A journal takes no appends until an operator resets its head."""


_MEANINGS: dict[int, tuple[type[Exception], str]] = {
    pb.JOURNAL_NOT_FOUND: (NotFound, "there is no such journal; apply its spec first"),
    pb.NO_JOURNAL_PRIMARY_BROKER: (Setback, "no broker is the journal's primary"),
    pb.NOT_JOURNAL_PRIMARY_BROKER: (Setback, "the journal's primary is changing"),
    pb.NOT_JOURNAL_BROKER: (Setback, "the journal is moving between brokers"),
    pb.INSUFFICIENT_JOURNAL_BROKERS: (
        Setback,
        "too few brokers hold the journal; start more, or lower its replication",
    ),
    pb.SUSPENDED: (Setback, "the journal is suspended"),
    pb.FRAGMENT_STORE_UNHEALTHY: (Setback, "the journal's fragment store is unhealthy"),
    pb.NOT_ALLOWED: (InvalidInput, "the journal's flags do not allow this"),
    pb.ETCD_TRANSACTION_FAILED: (
        Conflict,
        "a journal exists already, or has changed since its revision was read;"
        " list the journals to get their current revisions",
    ),
    pb.WRONG_APPEND_OFFSET: (Conflict, "the journal does not end at the expected offset"),
    pb.REGISTER_MISMATCH: (Fenced, "its registers do not match; another writer has taken over"),
    pb.INDEX_HAS_GREATER_OFFSET: (
        UncertainHead,
        "every broker that held the journal was lost, so its end is uncertain; once none of them"
        " can return, run `gazctl journals reset-head`. If its spec was deleted and made again,"
        " the old fragments are in the way, and `gazctl topics delete` removes them",
    ),
}


def raise_for_status(status: "pb.Status.ValueType", what: str, detail: str = "") -> None:
    """Unless the status is OK, raise Setback if it may pass, or else an error of ours."""
    if status == pb.OK:
        return
    kind, meaning = _MEANINGS.get(status, (Setback, "the broker gave an unexpected status"))
    name = pb.Status.Name(status) if status in pb.Status.values() else str(status)
    cause = f"{meaning} ({name}: {detail})" if detail else f"{meaning} ({name})"
    raise Setback(cause) if kind is Setback else kind(f"{what}: {cause}")
