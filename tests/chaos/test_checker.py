"""Each rule of the checker, on a made-up history that is sound but for one thing."""

import ast
import hashlib
import json
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.chaos import checker
from tests.chaos.checker.messages import committed_messages

ALONE, PENDING, ACK = range(3)
FIRST, SECOND = "1 1/2\n1 2/2\n", "2 1/1\n"


def line(clock, kind, producer=7, **fields):
    stamp = uuid.UUID(fields=(clock, 0, 0x1000, 0x80, kind, producer))
    return json.dumps({"uuid": str(stamp), **fields}) + "\n"


def entries(*ids, nonce="n"):
    made, digest = [], ""
    for count, id in enumerate(ids, 1):
        digest = hashlib.sha1(f"{digest} {id} {nonce}".encode()).hexdigest()[:8]
        made.append({"id": id, "counted": "k", "count": count, "nonce": nonce, "digest": digest})
    return made


def transaction(outputs):
    pending = (line(clock, PENDING, **entry) for clock, entry in enumerate(outputs, 1))
    return "".join(pending) + line(99, ACK)


def digests(outputs):
    return [entry["digest"] for entry in outputs]


class Story:
    """Two raw appends, and three events through one stage."""

    def __init__(self):
        self.complete, self.ended_at = True, 100
        self.journals = {
            "raw": FIRST + SECOND,
            "in": "".join(line(id, ALONE, id=id, key="k") for id in (1, 2, 3)),
            "out": transaction(entries(1, 2, 3)),
        }
        manner = {"type": "append", "journal": "raw", "retried": False, "abandoned": False}
        self.first = manner | {"at": 1, "id": 1, "content": FIRST}
        self.second = manner | {"at": 3, "id": 2, "content": SECOND}
        self.acks = [
            {"type": "appended", "at": 2, "id": 1, "begin": 0, "end": 12},
            {"type": "appended", "at": 4, "id": 2, "begin": 12, "end": 18},
        ]
        self.position = {"in": len(self.journals["in"])}
        self.answer = {"type": "answer", "at": 5, "stage": "count", "via": "c", "key": "k"}
        self.answer |= {"count": 2, "trail": digests(entries(1, 2)), "after": 2, "final": False}
        self.delivered = entries(1, 2, 3)
        self.progress = {"type": "progress", "at": 12, "began": 11, "stream": "s"}
        self.more = []

    def add(self, kind, /, **fields):
        self.more.append({"type": kind, "at": 6, **fields})

    def events(self):
        stage = {"name": "count", "inputs": ["in"], "outputs": ["out"]}
        stage |= {"lookup": ["rates"]} if "rates" in self.journals else {}
        yield {"type": "setup", "stages": [stage], "trail": 2, "bound": 30, "streams": ["s"]}
        yield from (self.first, self.second, *self.acks, self.answer, self.progress, *self.more)
        yield {"type": "publish", "at": 1, "ids": [1, 2, 3]}
        yield {"type": "published", "at": 2, "ids": [1, 2, 3], "position": self.position}
        yield from ({"type": "delivered", **entry} for entry in self.delivered)
        yield {"type": "expect", "at": 10, "after": "a fault"}
        for name, data in self.journals.items():
            read = {"type": "read", "at": 99, "journal": name, "via": "final"}
            yield read | {"offset": 0, "data": data}
            yield {"type": "head", "journal": name, "offset": len(data)}
        yield {"type": "end", "at": self.ended_at, "complete": self.complete}

    def output(self, outputs):
        self.journals["out"], self.delivered = transaction(outputs), outputs
        self.answer |= {"count": 0, "trail": [], "after": None}

    @property
    def rules(self):
        return checker.check(self.events()).rules


@pytest.fixture
def story():
    return Story()


def test_a_sound_history_has_no_anomaly(story):
    verdict = checker.check(story.events())
    assert (verdict.anomalies, verdict.operations, verdict.recoveries) == ([], 10, [2])


@pytest.mark.parametrize("content", [FIRST, FIRST + FIRST], ids=["gone", "replaced"])
def test_an_acknowledged_append_must_be_at_its_offset(story, content):
    story.journals["raw"], story.first["retried"] = content, True
    assert story.rules == ["lost-append"]


def test_an_append_whose_reply_was_lost_may_be_there_or_not(story):
    del story.acks[1]
    assert story.rules == []
    story.journals["raw"] = FIRST
    assert story.rules == []


def test_an_append_may_not_precede_one_acknowledged_before_it_began(story):
    story.journals["raw"] = SECOND + FIRST
    story.acks[0] |= {"begin": 6, "end": 18}
    story.acks[1] |= {"begin": 0, "end": 6}
    assert story.rules == ["reordered"]
    story.second["at"] = 1.5
    assert story.rules == []


def test_an_offset_may_not_show_two_contents(story):
    story.add("read", journal="raw", offset=10, data="2\n2", via="a broker")
    assert story.rules == []
    story.add("read", journal="raw", offset=10, data="2\n9", via="a broker")
    assert story.rules == ["two-contents"]


def test_bytes_that_were_read_may_not_vanish(story):
    story.add("read", journal="out", offset=len(story.journals["out"]), data="{", via="a broker")
    assert story.rules == ["lost-bytes"]


def test_a_journal_may_not_have_a_hole(story):
    story.add("head", journal="holed", offset=5)
    story.add("read", journal="holed", offset=2, data="abc", via="final")
    assert story.rules == ["lost-bytes"]


@pytest.mark.parametrize(
    ("journal", "more"), [("raw", "1 1/2\n"), ("raw", "1 2/2\n"), ("raw", "2"), ("in", '{"u\n')]
)
def test_part_of_an_append_may_not_appear(story, journal, more):
    story.journals[journal] += more
    assert story.rules == ["partial-append"]


def test_an_abandoned_append_may_not_appear(story):
    del story.acks[1]
    story.second["abandoned"] = True
    assert story.rules == ["partial-append"]


def test_only_a_retried_append_may_repeat(story):
    story.journals["raw"] += SECOND
    assert story.rules == ["repeated-append"]
    story.second["retried"] = True
    assert story.rules == []


def test_a_published_event_must_lie_before_its_position(story):
    story.position["in"] -= 1
    assert story.rules == ["lost-append"]


def test_an_event_may_not_be_committed_under_two_stamps(story):
    story.journals["in"] += line(4, ALONE, id=3, key="k")
    story.output(entries(1, 2, 3, 3))
    assert story.rules == ["counted-twice"]


@pytest.mark.parametrize(
    ("outputs", "rule"),
    [
        (entries(1, 2, 2, 3), "counted-twice"),
        (entries(1, 2, 3) + entries(1, nonce="again"), "counted-twice"),
        (entries(1, 3), "not-counted"),
        (entries(1, 2), "not-counted"),
        (entries(2, 1, 3), "reordered"),
        (entries(1, 2) + entries(1, 2, 3, nonce="undone")[2:], "wrong-state"),
        (entries(1, 2) + [entries(1, 2, 3)[2] | {"count": 4}], "wrong-state"),  # noqa: RUF005
    ],
)
def test_each_input_has_one_output_from_the_state_before_it(story, outputs, rule):
    story.output(outputs)
    assert story.rules == [rule]


def test_a_run_that_was_cut_short_may_lack_only_its_last_outputs(story):
    story.complete = False
    story.output(entries(1, 2))
    assert story.rules == []
    story.output(entries(1, 3))
    assert story.rules == ["not-counted"]


def test_the_final_state_must_hold_every_input(story):
    story.answer["final"] = True
    assert story.rules == ["wrong-state"]


@pytest.mark.parametrize(
    "answer",
    [
        {"trail": digests(entries(1, 2, nonce="undone"))},
        {"count": 4, "trail": digests(entries(1, 2, 3))[2:]},
    ],
)
def test_an_answer_may_show_only_what_was_committed(story, answer):
    story.answer |= answer
    assert story.rules == ["undone-answer"]


def test_an_answer_must_hold_the_write_that_it_waited_for(story):
    story.answer["after"] = 3
    assert story.rules == ["stale-answer"]


@pytest.mark.parametrize("ids", [(1, 2), (1, 3, 2), (1, 2, 3, 3)])
def test_a_reader_gets_just_the_committed_messages(story, ids):
    story.delivered = entries(*ids)
    assert story.rules == ["wrong-read"]


@pytest.mark.parametrize(
    ("began", "wanted", "reached", "rules"),
    [
        (5, 0, 18, []),
        (5, 0, 12, ["short-read"]),
        (3.5, 0, 12, []),
        (5, 15, 15, []),
        (5, 15, 12, ["short-read"]),
    ],
)
def test_a_read_covers_what_was_acknowledged_before_it(story, began, wanted, reached, rules):
    story.add("sampled", journal="raw", via="b", began=began, wanted=wanted, reached=reached)
    assert story.rules == rules


@pytest.mark.parametrize(
    ("since", "began", "ids", "rules"),
    [
        (0, 3, [1, 2, 3], []),
        (0, 3, [1, 2], ["short-read"]),
        (0, 1.5, [], []),
        (2, 3, [], []),
        (0, 3, [1, 2, 3, 3], ["wrong-read"]),
    ],
)
def test_so_does_a_read_of_messages(story, since, began, ids, rules):
    story.add("scanned", journals=["in"], via="b", since=since, began=began, ids=ids)
    assert story.rules == rules


@pytest.mark.parametrize(
    ("since", "later_route", "rules"),
    [(2.5, ["a#0", "b#1"], ["shown-too-early"]), (3.2, ["a#0", "b#1"], []), (2.5, ["a#0"], [])],
)
def test_nobody_sees_what_a_stalled_replica_lacks(story, since, later_route, rules):
    story.add("route", at=0, journal="raw", members=["a#0", "b#1"])
    story.add("route", at=3.4, journal="raw", members=later_route)
    story.add("read", at=3.5, journal="raw", offset=12, data=SECOND, via="a")
    story.add("stalled", broker="b", since=since)
    assert story.rules == rules


def test_a_journal_that_is_added_must_be_counted(story):
    story.journals["new"] = line(1, ALONE, id=4, key="other")
    story.add("publish", ids=[4])
    story.add("added", stage="count", journal="new")
    assert story.rules == ["not-counted"]


@pytest.mark.parametrize(
    ("deaths", "blamed_line", "fault", "rules"),
    [
        (2, 1, "kill", []),
        (3, 1, "kill", ["crash-loop"]),
        (3, 1, "lose-machine", []),
        (2, 0, "kill", ["wrong-blame"]),
    ],
)
def test_a_fatal_message_is_named_after_two_deaths(story, deaths, blamed_line, fault, rules):
    story.add("poisoned", stage="count", id=2)
    story.add("fault", kind=fault, names=["count-1"], others=[])
    for _ in range(deaths):
        story.add("handler crashed", stage="count")
    offset = blamed_line * len(line(1, ALONE, id=1, key="k"))
    story.add("blamed", stage="count", journal="in", offset=offset)
    assert story.rules == rules


@pytest.mark.parametrize("change", [{"at": 41}, {"began": 9}, {"stream": "another"}])
def test_work_begun_after_a_fault_must_succeed_within_the_bound(story, change):
    story.progress |= change
    assert story.rules == ["no-progress"]


@pytest.mark.parametrize("kind", ["crashed", "failed", "error", "stuck"])
def test_what_no_fault_accounts_for_is_an_anomaly(story, kind):
    story.add(kind, what="something")
    assert story.rules == ["no-progress" if kind == "stuck" else kind]


@pytest.mark.parametrize(
    ("stamps", "committed"),
    [
        ([(1, ALONE), (2, ALONE), (1, ALONE), (2, ALONE)], [1, 2]),
        ([(1, PENDING), (2, PENDING)], []),
        ([(1, PENDING), (1, PENDING), (2, ACK), (1, PENDING), (2, ACK)], [1]),
        ([(1, PENDING), (2, ACK), (3, PENDING), (2, ACK), (4, PENDING), (5, ACK)], [1, 4]),
        ([(1, PENDING), (3, PENDING), (2, ACK)], [1]),
        ([(1, PENDING, 8), (2, PENDING), (3, ACK), (4, ACK, 8)], [2, 1]),
    ],
)
def test_stamps_decide_what_is_committed(stamps, committed):
    content = "".join(line(*stamp, id=stamp[0]) for stamp in stamps).encode()
    assert [message["id"] for message in committed_messages("j", content, None)] == committed


def test_the_checker_imports_only_itself_and_the_standard_library():
    for path in Path(checker.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                assert {name.name for name in node.names} <= sys.stdlib_module_names, path
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 1 or node.module in sys.stdlib_module_names, path


def test_the_checker_judges_a_file_where_the_product_cannot_be_imported(story, tmp_path):
    story.answer["after"] = 3
    (tmp_path / "history").write_text("".join(json.dumps(e) + "\n" for e in story.events()))
    command = [sys.executable, "-E", "-S", "-m", "checker", tmp_path / "history"]
    folder = Path(checker.__file__).parents[1]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    assert result.stdout.startswith("stale-answer: ")
    assert result.stdout.endswith("10 operations checked, 1 anomalies\n")


@pytest.mark.parametrize(
    ("shown", "opened", "answered", "rules"),
    [
        ((None, 1, 3), 0, 3, []),
        ((1, None, 3), 0, None, []),
        ((3, 3, 3), 9, 3, []),
        ((1, 2, 3), 0, 3, ["wrong-lookup"]),
        ((3, 1, 3), 0, 3, ["stale-lookup"]),
        ((1, 3, None), 0, 3, ["stale-lookup"]),
        ((1, 3, 3), 9, 3, ["stale-lookup"]),
        ((1, 1, 3), 0, 1, ["stale-lookup"]),
        ((1, 1, None), 0, 3, ["stale-lookup"]),
    ],
)
def test_a_lookup_shows_committed_rates_in_order_and_on_time(story, shown, opened, answered, rules):
    def rates(version):
        return {"rates": {} if version is None else {"eur": version}}

    updates = [line(n, ALONE, key="eur", version=n, withdrawn=n == 2) for n in (1, 2, 3)]
    story.journals["rates"] = "".join(updates)
    outputs = zip(entries(1, 2, 3), shown, strict=True)
    story.output([entry | rates(version) | {"opened": opened} for entry, version in outputs])
    story.add("rated", key="eur", version=3, clock=8)
    story.add("looked up", key="k", count=2, after=["eur", 2], **rates(answered))
    assert story.rules == rules


@pytest.mark.parametrize(
    ("keys", "began", "rules"),
    [(["k"], 5.5, []), ([], 4, []), ([], 5.5, ["not-shown"]), (["k", "k"], 4, ["shown-twice"])],
)
def test_a_query_of_all_shards_shows_each_key_once(story, keys, began, rules):
    story.add("held", stage="count", via="c", keys=keys, began=began)
    assert story.rules == rules


def test_no_fragment_that_hints_need_is_pruned(story):
    story.add("pruned", shard="count-000", fragment="log/0-9")
    assert story.rules == ["pruned-too-soon"]
