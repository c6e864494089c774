"""A message that kills its process does so twice at most, and is then named."""

import json
import math

_MOST_DEATHS = 2
_EPISODE_SECONDS = 5  # The faults of one episode begin within this of one another.


def check_crashes(events, journals, verdict):
    for poison in events["poisoned"]:
        stage, since = poison["stage"], poison["at"]
        cures = _of(stage, events["cured"], since, math.inf)
        until = cures[0]["at"] if cures else math.inf
        deaths = len(_of(stage, events["handler crashed"], since, until))
        faults = [f for f in events["fault"] if since - _EPISODE_SECONDS < f["at"] < until]
        if deaths > _MOST_DEATHS and not any(_hides_deaths(fault, stage) for fault in faults):
            verdict.flag("crash-loop", f"event {poison['id']} killed {stage} {deaths} times")
        for blame in _of(stage, events["blamed"], since, until):
            journal = journals[blame["journal"]]
            if journal.head is not None and _id_at(journal, blame["offset"]) != poison["id"]:
                place = f"{blame['journal']} at {blame['offset']}"
                verdict.flag("wrong-blame", f"{place} is not event {poison['id']}")


def _of(stage, events, since, until):
    return [event for event in events if event["stage"] == stage and since <= event["at"] <= until]


def _hides_deaths(fault, stage):
    """A death is counted by a process on the same machine, which must reach etcd."""
    parties = [*fault["names"], *fault["others"]]
    is_ours = any(name.startswith(f"{stage}-") for name in parties)
    if fault["kind"] in ("cut", "one-way", "drop-replies"):
        return is_ours and any(name.startswith("etcd-") for name in parties)
    hiding = ("lose-machine", "freeze", "depose", "refuse", "full-disk")
    return fault["kind"] == "lose-etcd-leader" or (is_ours and fault["kind"] in hiding)


def _id_at(journal, offset):
    try:
        return json.loads(journal.prefix[offset:].partition(b"\n")[0]).get("id")
    except ValueError:
        return None
