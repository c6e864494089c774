"""However shards are divided, a query of all shows each key once, and each keeps its history."""

import math
from collections import Counter


def check_splits(events, verdict):
    counted_at = {}
    for answer in events["answer"]:
        if answer["count"]:
            counted_at.setdefault((answer["stage"], answer["key"]), answer["at"])
    for held in events["held"]:
        what, found = f"{held['via']} at {held['at']} s", Counter(held["keys"])
        if twice := sorted(key for key in found if found[key] > 1):
            verdict.flag("shown-twice", f"{what} had several shards answer for {twice}")
        for (stage, key), at in counted_at.items():
            if stage == held["stage"] and at < held["began"] and key not in found:
                verdict.flag("not-shown", f"{what} had no shard answer for {key}")
    for event in events["pruned"]:
        verdict.flag("pruned-too-soon", f"{event['shard']} still needs {event['fragment']}")
    verdict.overlaps.update(_overlapping(events))


def _overlapping(events):
    for wish in events["splitting"]:
        done = _next(events["split"], wish, "child")
        for fault in events["fault"]:
            if fault["at"] < done and wish["at"] < _next(events["mended"], fault, "kind", "names"):
                yield fault["kind"]


def _next(candidates, event, *fields):
    alike = (each for each in candidates if all(each[name] == event[name] for name in fields))
    return next((each["at"] for each in alike if each["at"] >= event["at"]), math.inf)
