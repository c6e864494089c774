"""A read shows all that was acknowledged before it, and nothing that a replica lacks."""

import bisect
import itertools
import re
from collections import defaultdict

_FIRST_LINE = re.compile(r"^(\d+) 1/", re.MULTILINE)  # Of a raw append, which begins with its id.
_ROUTE_LAG = 2  # Seconds by which brokers may learn of a route before the history does.


def check_reads(events, verdict):
    attempts = {event["id"]: event for event in events["append"]}
    _check_samples(events, attempts, verdict)
    _check_scans(events, verdict)
    for stall in events["stalled"]:
        _check_stall(stall, events, attempts, verdict)


def _check_samples(events, attempts, verdict):
    times, ends = defaultdict(list), defaultdict(lambda: [0])
    for ack in events["appended"]:
        journal = attempts[ack["id"]]["journal"]
        times[journal].append(ack["at"])
        ends[journal].append(max(ends[journal][-1], ack["end"]))
    for sample in events["sampled"]:
        journal = sample["journal"]
        due = ends[journal][bisect.bisect_left(times[journal], sample["began"])]
        if sample["reached"] < min(due, sample["wanted"] or due):
            verdict.flag(
                "short-read",
                f"{journal} ended at {sample['reached']} via {sample['via']} at {sample['at']} s,"
                f" though {due} was acknowledged before",
            )


def _check_scans(events, verdict):
    sent = {id: publish["at"] for publish in events["publish"] for id in publish["ids"]}
    for scan in events["scanned"]:
        due = {
            id
            for ack in events["published"]
            if ack["at"] < scan["began"] and ack["position"].keys() <= set(scan["journals"])
            for id in ack["ids"]
            if sent[id] > scan["since"]
        }
        what = f"a read via {scan['via']} at {scan['at']} s"
        if missing := due.difference(scan["ids"]):
            verdict.flag("short-read", f"{what} lacked event {min(missing)}")
        if len(set(scan["ids"])) < len(scan["ids"]):
            verdict.flag("wrong-read", f"{what} gave an event twice")


def _check_stall(stall, events, attempts, verdict):
    """An append that began during the stall cannot have reached that broker."""
    for read in events["read"]:
        if stall["since"] < read["at"] < stall["at"] and _is_member(stall, read, events["route"]):
            for id in map(int, _FIRST_LINE.findall(read["data"])):
                if id in attempts and attempts[id]["at"] > stall["since"]:
                    return verdict.flag(
                        "shown-too-early",
                        f"{read['via']} showed append {id} to {read['journal']} at {read['at']} s,"
                        f" which {stall['broker']} lacked",
                    )


def _is_member(stall, read, routes):
    """Whether the broker was in the journal's route from the start of the stall until the read."""
    ours = [route for route in routes if route["journal"] == read["journal"]]
    earlier = [route for route in ours if route["at"] <= stall["since"]][-1:]
    during = [route for route in ours if stall["since"] < route["at"] < read["at"] + _ROUTE_LAG]
    return earlier and all(
        any(member.startswith(stall["broker"]) for member in route["members"])
        for route in itertools.chain(earlier, during)
    )
