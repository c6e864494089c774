"""Which of a journal's JSON lines are committed, by their UUIDs.

A version 1 UUID's node is the producer. Its time, with the top four bits of its clock sequence, is
the producer's clock. The other ten bits are 0 for a message that commits itself, 1 for one that
awaits an acknowledgement, and 2 for the acknowledgement.
"""

import json
import uuid
from collections import defaultdict

_PENDING, _ACKNOWLEDGEMENT = 1, 2


def committed_messages(name, content, verdict):
    """In the order of their commits. Each gains `end`, the offset just after its line."""
    committed, offset = [], 0
    settled = {}  # By producer, the clock up to which nothing more can commit.
    waiting = defaultdict(dict)  # By producer and clock, which also drops repeated appends.
    for line in content.split(b"\n")[:-1]:
        begin, offset = offset, offset + len(line) + 1
        try:
            message = json.loads(line)
            stamp = uuid.UUID(message["uuid"])
        except (ValueError, KeyError, TypeError):
            verdict.flag("partial-append", f"{name} at {begin} holds {line[:60]!r}")
            continue
        producer, kind = stamp.node, stamp.clock_seq % 1024
        clock = stamp.time * 16 + stamp.clock_seq // 1024
        is_new = clock > settled.get(producer, -1)
        if kind == _ACKNOWLEDGEMENT:
            span = waiting.pop(producer, {})
            committed += [span[each] for each in sorted(span) if each <= clock]
            settled[producer] = max(clock, settled.get(producer, -1))
        elif is_new and kind == _PENDING:
            waiting[producer].setdefault(clock, message | {"end": offset})
        elif is_new:
            committed.append(message | {"end": offset})
            settled[producer] = clock
    return committed
