"""Judges a recorded history. It shares no code with the product, and reads raw bytes itself.

A history is JSON lines, each with a `type` and a time `at`. Bytes are Latin-1 text.

    setup      stages: [{name, inputs, outputs, lookup?}], trail, bound, streams
    append     id, journal, content, retried, abandoned     an attempt begins
    appended   id, begin, end                               and is acknowledged
    publish    ids                                          likewise for events
    published  ids, position
    read       journal, offset, data, via                   bytes that anyone was shown
    sampled    journal, began, wanted, reached, via         a read that did not block has ended
    scanned    journals, since, began, ids, via             likewise, of the events after `since`
    route      journal, members                             as etcd has it
    stalled    broker, since                                until now, it has heard no other broker
    added      stage, journal                               one more input
    poisoned   stage, id                                    that input now kills its process
    handler crashed   stage
    blamed     stage, journal, offset                       a shard failed, and named this place
    cured      stage
    fault      kind, names, others
    answer     stage, key, count, trail, after, final       a query's answer
    held       stage, keys, began, via                      of all its shards, by a keyless query
    splitting  shard, child                                 an operator wants it
    split      shard, child                                 and etcd shows it
    pruned     shard, fragment                              its hints need this, which is deleted
    rated      key, version, clock                          a lookup's update is acknowledged
    looked up  key, count, rates, after                     a query that waited for one
    delivered  id, digest                                   from a committed read of the last output
    expect     after                                        every stream must now make progress
    progress   stream, began
    head       journal, offset                              where a journal ended, after the run
    crashed, failed, error, stuck                           what no fault accounts for
    end        complete                                     whether the run was drained and read
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from .appends import check_appends
from .counting import check_chain
from .crashes import check_crashes
from .journals import assemble
from .lookups import check_lookups
from .progress import check_progress
from .reads import check_reads
from .splits import check_splits


@dataclass
class Verdict:
    anomalies: list = field(default_factory=list)  # Of (rule, what happened).
    operations: int = 0
    recoveries: list = field(default_factory=list)  # Seconds until every stream made progress.
    overlaps: set = field(default_factory=set)  # The kinds of fault that a split went through.

    def flag(self, rule, text):
        self.anomalies.append((rule, text))

    @property
    def rules(self):
        return sorted({rule for rule, _ in self.anomalies})


def check(history):
    events = defaultdict(list)
    for event in history:
        events[event["type"]].append(event)
    verdict = Verdict()
    (setup,), (end,) = events["setup"], events["end"]
    operations = ("append", "publish", "read", "sampled", "scanned", "answer", "delivered")
    operations += ("rated", "looked up", "held")
    verdict.operations = sum(len(events[kind]) for kind in operations)
    journals = assemble(events, verdict)
    check_appends(events, journals, verdict)
    check_reads(events, verdict)
    check_crashes(events, journals, verdict)
    check_chain(events, setup, end["complete"], journals, verdict)
    check_lookups(events, setup, journals, verdict)
    check_splits(events, verdict)
    check_progress(events, setup, end, verdict)
    return verdict


def check_file(path):
    with open(path, encoding="utf-8") as lines:
        return check(map(json.loads, lines))
