"""Each acknowledged append is at its offset, in order, and a journal holds only whole appends."""

from collections import defaultdict


def check_appends(events, journals, verdict):
    attempts = {event["id"]: event for event in events["append"]}
    for ack in events["appended"]:
        _check_at_offset(attempts[ack["id"]], ack, journals, verdict)
    for name in sorted({attempt["journal"] for attempt in attempts.values()}):
        ours = {id: attempt for id, attempt in attempts.items() if attempt["journal"] == name}
        _check_order(name, ours, [ack for ack in events["appended"] if ack["id"] in ours], verdict)
        _check_whole(name, ours.values(), journals[name], verdict)


def _check_at_offset(attempt, ack, journals, verdict):
    name, begin, end = attempt["journal"], ack["begin"], ack["end"]
    journal, content = journals[name], attempt["content"].encode("latin-1")
    what = f"append {ack['id']} was acknowledged at {ack['at']} s as {name} {begin} to {end}"
    if journal.has(begin, end):
        if (found := bytes(journal.content[begin:end])) != content:
            verdict.flag("lost-append", f"{what}, which holds {found[:40]!r}")
    elif journal.head is not None:
        verdict.flag("lost-append", f"{what}, which cannot be read")


def _check_order(name, attempts, acks, verdict):
    # At a tie the attempt sorts first, as the two may then have overlapped.
    moments = [(attempts[ack["id"]]["at"], 0, ack["begin"], ack["id"]) for ack in acks]
    moments += [(ack["at"], 1, ack["end"], ack["id"]) for ack in acks]
    reached = 0
    for _, is_ack, offset, id in sorted(moments):
        if is_ack:
            reached = max(reached, offset)
        elif offset < reached:
            verdict.flag(
                "reordered",
                f"append {id} went to {name} at {offset}, though {reached} was acknowledged before",
            )


def _check_whole(name, attempts, journal, verdict):
    """The first line of each attempt's content is unique."""
    by_first_line = {a["content"].partition("\n")[0]: a for a in attempts}
    text, offset, copies = journal.prefix.decode("latin-1"), 0, defaultdict(int)
    while offset < len(text):
        line_end = text.find("\n", offset)
        attempt = by_first_line.get(text[offset:line_end]) if line_end >= 0 else None
        if not (attempt and text.startswith(attempt["content"], offset)):
            rest = text[offset:]
            # Without a final read, the last reader may just have stopped in the middle.
            if journal.head is not None or not any(a["content"].startswith(rest) for a in attempts):
                verdict.flag("partial-append", f"{name} at {offset} holds {rest[:60]!r}")
            return
        copies[attempt["id"]] += 1
        if attempt["abandoned"]:
            verdict.flag("partial-append", f"{name} at {offset} holds an abandoned append")
        elif copies[attempt["id"]] > 1 and not attempt["retried"]:
            verdict.flag("repeated-append", f"{name} at {offset} repeats append {attempt['id']}")
        offset += len(attempt["content"])
