"""Which journals make up a topic, for those who know only its name."""

import re

from gazette.journal.deletion import Deleter, Doomed
from gazette.protocol.validation import validate_journal_name

_PARTITION = "part-[0-9]{3,}"
# Writers note here what they have written, so that a repeat adds nothing. A new topic of the same
# name must not inherit that.
_LEDGERS = {"spark-commits": "transactions|query-[^/]+", "topic-writes": "loads|requests"}


def topic_of(journal: str) -> str | None:
    topic, _, last = journal.rpartition("/")
    return topic if topic and re.fullmatch(_PARTITION, last) else None


async def journals_to_delete(
    deleter: Deleter, topic: str, *, is_likely: bool = True
) -> list[Doomed]:
    """The partitions come last, so that they hold the name until the rest is gone."""
    validate_journal_name(f"{topic}/part-000")
    found = await deleter.find(topic, _PARTITION, is_likely=is_likely)
    for folder, pattern in _LEDGERS.items():
        found[:0] = await deleter.find(f"{folder}/{topic}", pattern, is_likely=False)
    return found
