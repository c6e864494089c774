"""A lookup shows only what was committed, never goes back, and has what it promised to wait for.

A stage with a lookup copies the version of each rate into every entry. Versions only grow.
"""

from collections import defaultdict

from .messages import committed_messages

_BEFORE_ANY = {"version": -1, "withdrawn": True}


def check_lookups(events, setup, journals, verdict):
    for stage in setup["stages"]:
        if "lookup" not in stage or any(journals[name].head is None for name in stage["lookup"]):
            continue
        updates = defaultdict(lambda: [_BEFORE_ANY])
        for update in _messages(stage["lookup"], journals, verdict):
            updates[update["key"]].append(update)
        entries = _messages(stage["outputs"], journals, verdict)
        for key, views in _views(entries, events["looked up"]).items():
            for rate in sorted({*updates, *(rate for view in views for rate in view["rates"])}):
                acks = [ack for ack in events["rated"] if ack["key"] == rate]
                _check_views(
                    f"{stage['name']} for {key}", rate, views, updates[rate], acks, verdict
                )


def _messages(names, journals, verdict):
    return [m for name in names for m in committed_messages(name, journals[name].prefix, verdict)]


def _views(entries, answers):
    """For each key, its entries and its answers, each of which follows the entry of its count."""
    views = defaultdict(list)
    for entry in entries:
        views[entry["counted"]].append(entry)
    for answer in answers:
        views[answer["key"]].append(answer)
    return {
        key: sorted(each, key=lambda v: (v["count"], "after" in v)) for key, each in views.items()
    }


def _check_views(what, rate, views, updates, acks, verdict):
    """A rate that is absent is put down to the earliest withdrawal that could explain it."""
    of_entries = of_all = -1  # The least version that the next answer, and entry, may show.
    for view in views:
        if "after" in view:  # Answers with one count may have been given in any order.
            least = max(of_entries, view["after"][1] if view["after"][0] == rate else -1)
        else:
            due = [ack["version"] for ack in acks if ack["clock"] < view["opened"]]
            least = max([of_all, *due])
        shown = view["rates"].get(rate)
        fitting = [
            u["version"] for u in updates if shown == (None if u["withdrawn"] else u["version"])
        ]
        when = "after" if "after" in view else "in"
        where = f"{what} had {rate} at {shown} {when} entry {view['count']}"
        if not fitting:
            return verdict.flag("wrong-lookup", f"{where}, which was never its value")
        if (version := next((each for each in fitting if each >= least), None)) is None:
            return verdict.flag("stale-lookup", f"{where}, but must have had version {least}")
        of_all = max(of_all, version)
        of_entries = of_entries if "after" in view else version
