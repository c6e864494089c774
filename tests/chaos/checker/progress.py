"""Everything works again within a bound after each fault, and nothing breaks without one."""

import math


def check_progress(events, setup, end, verdict):
    bound = setup["bound"]
    for expectation in events["expect"]:
        since = expectation["at"]
        waits = dict.fromkeys(setup["streams"], math.inf)
        for progress in events["progress"]:
            if progress["began"] >= since and progress["stream"] in waits:
                waits[progress["stream"]] = min(waits[progress["stream"]], progress["at"] - since)
        if not (late := [stream for stream, wait in waits.items() if wait > bound]):
            verdict.recoveries.append(max(waits.values()))
        elif end["at"] > since + bound:
            verdict.flag(
                "no-progress",
                f"nothing within {bound} s of {expectation['after']} at {since} s in: {late}",
            )
    for event in events["stuck"]:
        verdict.flag("no-progress", f"at {event['at']} s, still waiting for {event['what']}")
    for kind in ("crashed", "failed", "error"):
        for event in events[kind]:
            verdict.flag(kind, ", ".join(f"{k} {v}" for k, v in event.items() if k != "type"))
