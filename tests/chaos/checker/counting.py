"""Each input counts once, in order, in state and in output; and nothing shown is later undone.

A stage answers each input with an entry: the count for the input's key so far, and a digest of the
key's previous digest, the input's id and a random number. A key's state is its last few digests.
"""

import hashlib
from collections import Counter, defaultdict

from .messages import committed_messages


def check_chain(events, setup, complete, journals, verdict):
    stages = [_with_additions(stage, events["added"]) for stage in setup["stages"]]
    names = {name for stage in stages for name in stage["inputs"] + stage["outputs"]}
    messages = {n: committed_messages(n, journals[n].prefix, verdict) for n in sorted(names)}
    if not any(journals[name].head is not None for name in names):
        return  # Nobody follows these journals, so without a final read nothing is known of them.
    published = names.difference(*(stage["outputs"] for stage in stages))
    _check_published(events, {name: messages[name] for name in sorted(published)}, verdict)
    for stage in stages:
        inputs = _by("key", stage["inputs"], messages)
        outputs = _by("counted", stage["outputs"], messages)
        for key in sorted(inputs.keys() | outputs.keys()):
            what = f"{stage['name']} for {key}"
            outputs[key].sort(key=lambda entry: entry["count"])  # They spread over journals.
            _check_outputs(what, inputs[key], outputs[key], complete, verdict)
        for answer in events["answer"]:
            if answer["stage"] == stage["name"]:
                key = answer["key"]
                _check_answer(answer, inputs[key], outputs[key], setup["trail"], complete, verdict)
    (last,) = stages[-1]["outputs"]
    _check_delivered(events["delivered"], messages[last], complete, verdict)


def _with_additions(stage, additions):
    added = [each["journal"] for each in additions if each["stage"] == stage["name"]]
    return stage | {"inputs": stage["inputs"] + added}


def _by(field, names, messages):
    grouped = defaultdict(list)
    for name in names:
        for message in messages[name]:
            grouped[message[field]].append(message)
    return grouped


def _check_published(events, messages, verdict):
    places = defaultdict(list)
    for name, found in messages.items():
        for message in found:
            places[message["id"]].append((name, message["end"]))
    attempted = {id for publish in events["publish"] for id in publish["ids"]}
    for id, found in places.items():
        if len(found) > (id in attempted):
            verdict.flag("counted-twice", f"event {id} is committed more often than sent: {found}")
    for ack in events["published"]:
        for id in ack["ids"]:
            if not any(end <= ack["position"].get(name, 0) for name, end in places.get(id, ())):
                verdict.flag("lost-append", f"event {id} is not before {ack['position']}")


def _check_outputs(what, inputs, outputs, complete, verdict):
    given, answered = ([message["id"] for message in each] for each in (inputs, outputs))
    if extra := Counter(answered) - Counter(given):
        return verdict.flag("counted-twice", f"{what}: more outputs than inputs of {_few(extra)}")
    due = given if complete else given[: len(answered)]
    if missing := Counter(due) - Counter(answered):
        return verdict.flag("not-counted", f"{what}: no output for {_few(missing)}")
    if answered != due:
        return verdict.flag("reordered", f"{what}: inputs were counted out of order")
    previous = ""
    for count, entry in enumerate(outputs, 1):
        digest = hashlib.sha1(f"{previous} {entry['id']} {entry['nonce']}".encode()).hexdigest()[:8]
        if (entry["count"], entry["digest"]) != (count, digest):
            return verdict.flag("wrong-state", f"{what}: output {count} has other state: {entry}")
        previous = digest


def _check_answer(answer, inputs, outputs, trail, complete, verdict):
    count = answer["count"]
    what = f"{answer['via']} answered {count} for {answer['key']} at {answer['at']} s"
    if answer["final"] and count != len(inputs):
        verdict.flag("wrong-state", f"{what}, at the end, after {len(inputs)} inputs")
    elif complete or count <= len(outputs):  # Or its outputs may still await their ACK.
        committed = [entry["digest"] for entry in outputs[max(0, count - trail) : count]]
        if count > len(outputs) or answer["trail"] != committed:
            verdict.flag("undone-answer", f"{what}, with a state that was never committed")
    if answer["after"] is not None and answer["after"] not in {m["id"] for m in inputs[:count]}:
        verdict.flag("stale-answer", f"{what}, without event {answer['after']} that it waited for")


def _check_delivered(delivered, messages, complete, verdict):
    seen, due = ([(m["id"], m["digest"]) for m in each] for each in (delivered, messages))
    for index, (one, other) in enumerate(zip(seen, due, strict=False)):
        if one != other:
            return verdict.flag("wrong-read", f"delivery {index} was {one}, and should be {other}")
    if len(seen) > len(due) or (complete and len(seen) < len(due)):
        verdict.flag("wrong-read", f"{len(seen)} were delivered, of {len(due)} committed")


def _few(ids):
    return f"{len(ids)} events, such as {sorted(ids)[:5]}"
