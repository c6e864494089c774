"""Chooses the producer of each transaction's outputs, so that late copies harm nothing. No I/O.

An append that was retried may have left a copy in the network, which can land at any later time,
on any broker. To every reader, Go's too, a repeated ACK means: discard what this producer has
pending, and go back to this clock. That is harmless only if the producer commits nothing more.

So a retry spends a journal's producers. But a transaction publishes while the ACK of the one
before is still on its way, too early to know whether that ACK will be retried. Hence each journal
has two producers, which take turns: one is used again only once its last ACK has been answered.

A successor repeats the ACKs of the last checkpoint only after it has fenced their author, and
publishes under producers of its own. So those are their producers' last ACKs as well.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gazette.message.uuids import new_producer


@dataclass(slots=True)
class _Pair:
    active: int = field(default_factory=new_producer)
    resting: int = field(default_factory=new_producer)
    resting_ack: bytes = b""


class Producers:
    """Those of one term as a shard's primary."""

    def __init__(self) -> None:
        self._pairs: defaultdict[str, _Pair] = defaultdict(_Pair)

    def of(self, journal: str) -> int:
        """The producer of the open transaction."""
        return self._pairs[journal].active

    def end_transaction(
        self, acks: Mapping[str, bytes], retried: Iterable[str]
    ) -> dict[str, bytes]:
        """Take turns, and return what a successor must append if this commit is the last.

        That is each ACK, and then a repeat of the one before it, which rolls back whatever the
        next transaction got to publish. All earlier ACKs must have been answered by now, and
        `retried` must name each journal with a retry since the last call.
        """
        intents = {}
        for journal, ack in acks.items():
            pair = self._pairs[journal]
            intents[journal] = ack + pair.resting_ack
            pair.active, pair.resting, pair.resting_ack = pair.resting, pair.active, ack
        for journal in retried:
            self._pairs.pop(journal, None)
        return intents
