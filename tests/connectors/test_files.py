"""FileSource on a folder."""

import gzip
import io
import json
import os
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gazette
from gazette.connectors import FileSource
from gazette.connectors.files import source as file_source
from gazette.ingest import streams
from tests.connectors.fakes import Order, orders_topic, rows
from tests.support.consumers import shards_at
from tests.support.waiting import wait_until

orders = orders_topic()


def csv(begin, end, header="id,user\n"):
    return (header + "".join(f"{row['id']},{row['user']}\n" for row in rows(begin, end))).encode()


def jsonl(begin, end):
    return "".join(json.dumps(row) + "\n" for row in rows(begin, end)).encode()


def parquet(begin, end):
    pq.write_table(pa.Table.from_pylist(rows(begin, end)), file := io.BytesIO())
    return file.getvalue()


FORMATS = {
    "a.csv": csv,
    "a.csv.gz": lambda *span: gzip.compress(csv(*span)),
    "a.jsonl": jsonl,
    "a.json": lambda *span: json.dumps(rows(*span), indent=1).encode(),
    "a.parquet": parquet,
}


class Inbox:
    def __init__(self, path, make_harness):
        self.path, self._make_harness, self._clock = path, make_harness, 1_000_000

    def start(self, into=orders, **settings):
        self.into = into
        self.harness = self._make_harness(
            FileSource("files", into=into, path=self.path, **settings)
        )

    def write(self, name, content, mode="wb"):
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(content)
        self._clock += 1
        os.utime(path, (self._clock, self._clock))

    def ids(self):
        self.harness.poll()
        return sorted(order.id for order in self.harness.read(self.into))

    @property
    def feed(self):
        return self.harness._run.primaries[0].processor.feed


@pytest.fixture
def inbox(tmp_path, gazette_harness):
    return Inbox(tmp_path, gazette_harness)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 64)


def test_each_record_comes_once_whatever_the_order_of_names(inbox):
    inbox.start()
    for count, name in enumerate(["m.csv", "z.csv", "a.csv", "deep/er/a.csv", "\udcff é.csv"], 1):
        inbox.write(name, csv(3 * count - 3, 3 * count))
        assert inbox.ids() == list(range(3 * count))
    inbox.harness.restart()
    assert inbox.ids() == list(range(15))


def test_a_crash_inside_a_file_resumes_there(inbox, small_blocks):
    inbox.write("a.csv", csv(0, 20))
    inbox.write("b.json", FORMATS["a.json"](20, 24))
    inbox.start()
    assert inbox.ids() == list(range(24))
    assert any("in commit 5 " in step for step in inbox.harness.check_crashes())


@pytest.mark.parametrize("name", FORMATS)
def test_records_added_at_the_end_follow(inbox, name, small_blocks):
    inbox.start()
    for end in (3, 3, 20, 21):
        inbox.write(name, FORMATS[name](0, end))
        assert inbox.ids() == list(range(end))
    assert not inbox.feed.absence


@pytest.mark.parametrize("span", [(1, 6), (0, 2), (5, 9), (0, 0)])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_file_that_is_rewritten_is_held_until_it_is_put_back(inbox, name, span):
    inbox.start()
    inbox.write(name, FORMATS[name](0, 4))
    inbox.ids()
    inbox.write(name, FORMATS[name](*span))
    inbox.write("other.csv", csv(10, 11))
    assert inbox.ids() == [0, 1, 2, 3, 10]
    inbox.harness.restart()
    assert f"{name}: it no longer begins with the records" in inbox.feed.absence
    inbox.write(name, FORMATS[name](0, 5))
    assert (inbox.ids(), inbox.feed.absence) == ([0, 1, 2, 3, 4, 10], "")


def test_a_name_may_be_used_again_if_that_is_asked_for(inbox):
    inbox.start(rewritten="read")
    for begin, end in [(0, 2), (2, 4), (2, 5), (0, 0), (5, 6)]:
        inbox.write("export.csv", csv(begin, end))
        inbox.ids()
    assert inbox.ids() == list(range(6))


def test_a_file_that_is_renamed_is_not_read_again(inbox):
    inbox.start()
    inbox.write("app.log", jsonl(0, 2))
    inbox.ids()
    inbox.write("app.log", jsonl(2, 3), "ab")
    (inbox.path / "app.log").rename(inbox.path / "app.log.1")
    inbox.write("app.log", jsonl(3, 4))
    assert inbox.ids() == [0, 1, 2, 3]
    (inbox.path / "done").mkdir()
    (inbox.path / "app.log.1").rename(inbox.path / "done/old.log")
    (inbox.path / "app.log").rename(inbox.path / "app.log.1")
    inbox.write("app.log", jsonl(4, 5))
    os.utime(inbox.path / "app.log", (1, 1))
    inbox.ids()
    assert (inbox.ids(), inbox.feed.absence) == ([0, 1, 2, 3, 4], "")


@pytest.mark.parametrize(
    ("copies", "expected"), [("hold", [0]), ("skip", [0, 1]), ("read", [0, 0, 1])]
)
def test_a_file_that_moved_and_grew_may_be_a_new_one_on_a_used_inode(inbox, copies, expected):
    inbox.start(copies=copies)
    inbox.write("1/data.csv", csv(0, 1))
    inbox.ids()
    (inbox.path / "1").rename(inbox.path / "2")
    inbox.write("2/data.csv", csv(0, 2))
    assert inbox.ids() == expected
    assert ("it has the records of 1/data.csv" in inbox.feed.absence) == (copies == "hold")


@pytest.mark.parametrize("end", [30, 31, 300])
@pytest.mark.parametrize("name", ["a (1).csv", "a.csv.1.gz"])
def test_a_copy_is_held_or_skipped(inbox, name, end):
    inbox.write("a.csv", csv(0, 30))
    for other in range(40):  # More than are compared, and all with the same head.
        inbox.write(f"{other}.csv", csv(0, 28) + csv(1000 + other, 1001 + other, "") * (end == 30))
    inbox.start(copies="read", pattern="*" if end == 30 else "a*")
    before = inbox.ids()
    inbox.write(name, (gzip.compress if name.endswith("gz") else bytes)(csv(0, end)))
    settings = {"into": orders, "path": inbox.path, "pattern": "a*"}
    inbox.harness.restart(FileSource("files", **settings))
    assert inbox.ids() == before
    assert f"{name}: it has the records of a.csv" in inbox.feed.absence
    inbox.harness.restart(FileSource("files", **settings, copies="skip"))
    assert (inbox.ids(), inbox.feed.absence) == (sorted([*before, *range(30, end)]), "")


def test_skipped_copies_through_every_crash(inbox, small_blocks):
    for name, end in [("a.csv", 12), ("b.csv", 12), ("c.csv", 20)]:
        inbox.write(name, csv(0, end))
    inbox.start(copies="skip")
    assert inbox.ids() == list(range(20))
    inbox.harness.check_crashes()


def test_a_skipped_copy_and_its_original_may_both_grow(inbox):
    inbox.start(copies="skip")
    for name, end in [("a.csv", 2), ("b.csv", 4), ("a.csv", 4), ("a.csv", 6), ("b.csv", 7)]:
        inbox.write(name, csv(0, end))
        assert inbox.ids() == list(range(end))


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_file_with_two_names_is_read_once(inbox, link):
    inbox.write("day.csv", csv(0, 1))
    link(inbox.path / "day.csv", inbox.path / "latest.csv")
    inbox.start()
    for end in (1, 2, 3):
        inbox.write("day.csv", csv(0, end))
        assert (inbox.ids(), inbox.feed.absence) == (list(range(end)), "")


def test_a_file_is_still_known_once_its_cells_are_read_in_another_way(inbox):
    topic = gazette.Topic("anything", dict)
    inbox.write("a.csv", b"n,note\n0,NA\n")
    inbox.write("b.csv", b"n,note\n1,NA\n")
    inbox.start(topic)
    inbox.harness.poll()
    (inbox.path / "a.csv").rename(inbox.path / "done.csv")
    inbox.write("b.csv", b"2,x\n", "ab")
    changed = FileSource("files", into=topic, path=inbox.path, text="n", rewritten="read")
    inbox.harness.restart(changed)
    assert [row["n"] for row in inbox.harness.read(topic)] == [0, 1, "2"]


def test_a_row_that_a_buffer_has_cut_inside_its_last_cell_is_not_published(inbox):
    whole = csv(0, 1) + b"1," + b"x" * 5000 + b"\n"
    (inbox.path / "a.csv").write_bytes(whole[:4096])
    inbox.start()
    assert inbox.ids() == []
    assert "a.csv: its last line has no end" in inbox.feed.absence
    (inbox.path / "a.csv").write_bytes(whole)
    inbox.ids()
    assert Order(1, "x" * 5000) in inbox.harness.read(orders)


def test_a_last_row_without_a_line_end_is_given_longer(gazette_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "_SETTLES_WITHOUT_LINE_END", 10**6)
    (tmp_path / "a.csv").write_bytes(b"id,user\n0,an")
    (tmp_path / "b.csv").write_bytes(b"id,user\n1,ann\n")
    soon = timedelta(milliseconds=20)
    source = FileSource("files", into=orders, path=tmp_path, settle=soon, interval=soon)
    client = gazette_cluster.run(source)
    wait_until(lambda: "a.csv, whose last line has no" in str(shards_at(gazette_cluster.consumer)))
    assert not list(client.read(orders))
    with (tmp_path / "a.csv").open("ab") as file:
        file.write(b"n")
    os.utime(tmp_path / "a.csv", (1, 1))  # As a copy ends, with the original's time.
    wait_until(lambda: len(list(client.read(orders))) == 2)
    assert {order.id: order.user for order in client.read(orders)} == {0: "ann", 1: "ann"}


def test_what_is_no_data_is_passed_over(inbox):
    junk = [".a.csv", "_SUCCESS", "_temporary/a.csv", "a.csv.part", "~$a.csv", "notes.txt"]
    junk.append("lost+found/a.csv")
    for name in junk:
        inbox.write(name, csv(5, 6))
    inbox.write("A.CSV", csv(0, 1))
    inbox.write("empty.csv", b"")
    inbox.write("header.csv", csv(0, 0))
    (inbox.path / "circle").symlink_to(inbox.path)
    (inbox.path / "broken.csv").symlink_to("nowhere")
    os.mkfifo(inbox.path / "pipe.csv")
    inbox.start(pattern="*.csv*")
    assert (inbox.ids(), inbox.feed.absence) == ([0], "")


@pytest.mark.parametrize("dead_letters", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_a_file_whose_writer_stalls_is_read_once_it_is_whole(inbox, name, dead_letters):
    inbox.start(dead_letters=dead_letters)
    whole = FORMATS[name](0, 4)
    inbox.write(name, whole[:-9])
    assert inbox.ids() in ([], [0, 1, 2])
    inbox.write(name, whole[:-8])
    inbox.ids()
    assert f"holding {inbox.path}/{name}" in inbox.feed.absence
    inbox.write(name, whole)
    assert (inbox.ids(), inbox.feed.absence) == ([0, 1, 2, 3], "")
    assert not (dead_letters and inbox.harness.dead_letters())


def test_a_bad_row_holds_its_file_until_it_is_mended(inbox, small_blocks):
    inbox.start()
    inbox.write("a.csv", csv(0, 30).replace(b"\n25,", b"\ntwenty-five,"))
    assert 0 < len(inbox.ids()) <= 25
    assert "a.csv: line 27: " in inbox.feed.absence
    assert "'twenty-five' is not a number" in inbox.feed.absence
    inbox.write("a.csv", csv(0, 30))
    assert inbox.ids() == list(range(30))


def test_a_bad_row_may_be_a_dead_letter_and_be_redriven(inbox):
    class Priced(gazette.Message):
        id: int
        price: float

    topic = gazette.Topic("priced", Priced)
    inbox.write("a.csv", b"id;price\n0;1\n1;2,5\n2;3\n")
    inbox.start(topic, dead_letters=True)
    assert inbox.ids() == [0, 2]
    [letter] = inbox.harness.dead_letters()
    assert f"line 3 of {inbox.path}/a.csv" in letter.error
    assert "decimal=','" in letter.error
    mended = FileSource("files", into=topic, path=inbox.path, dead_letters=True, decimal=",")
    inbox.harness.restart(mended)
    inbox.harness.redrive()
    assert inbox.harness.read(topic) == [Priced(0, 1), Priced(2, 3), Priced(1, 2.5)]


def test_a_file_that_changes_while_it_is_read_gives_no_mixture(inbox, small_blocks, monkeypatch):
    step = FileSource._step

    def rewrite_once(*arguments):
        monkeypatch.setattr(FileSource, "_step", step)
        inbox.write("a.csv", csv(0, 5000).replace(b"\n4999,", b"\n7777,"), "r+b")
        return step(*arguments)

    inbox.write("a.csv", csv(0, 5000))
    monkeypatch.setattr(streams, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(FileSource, "_step", rewrite_once)
    inbox.start()
    inbox.ids()
    assert inbox.ids() == [*range(4999), 7777]


def test_a_file_that_leaves_half_read_is_reported(inbox, small_blocks):
    inbox.start()
    inbox.write("a.csv", csv(0, 30) + b"bad,row\n")
    inbox.ids()
    (inbox.path / "a.csv").unlink()
    inbox.harness.restart()
    assert "a.csv left" in inbox.feed.remark


def test_columns_keep_their_types_from_file_to_file_without_a_schema(inbox):
    inbox.start(topic := gazette.Topic("anything", dict, partitions=3))
    inbox.write("a.csv", b"code,n\n007,1\n008,2\n")
    inbox.harness.poll()
    inbox.harness.restart()
    inbox.write("b.csv", b"code,n\n12,3\n")
    inbox.harness.poll()
    found = inbox.harness.read(topic)
    assert sorted(found, key=lambda row: row["n"]) == [
        {"code": "007", "n": 1},
        {"code": "008", "n": 2},
        {"code": "12", "n": 3},
    ]
    assert found.index({"code": "008", "n": 2}) == found.index({"code": "007", "n": 1}) + 1


def test_more_files_than_may_wait_come_oldest_first(inbox, monkeypatch):
    monkeypatch.setattr(file_source, "_MOST_WAITING", 2)
    monkeypatch.setattr(file_source, "_LOOKED_UP_TOGETHER", 3)
    for id in range(9):
        inbox.write(f"{9 - id}.jsonl", b'{"id":%d,"user":"ann"}' % id)
    inbox.start()
    inbox.ids()
    assert inbox.harness.read(orders) == [Order(id, "ann") for id in range(9)]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"path": "in/*.csv"}, "is a pattern"),
        ({"path": "gs://bucket/in/"}, "a folder or an s3:// URL"),
        ({"path": "s3://key:secret@bucket/in/"}, "credentials belong in the environment"),
        ({"rewritten": "skip"}, "rewritten must be"),
        ({"copies": True}, "copies must be"),
        ({"encoding": "klingon"}, "is not an encoding"),
    ],
)
def test_wrong_settings_are_refused(settings, complaint):
    with pytest.raises(gazette.InvalidInput, match=complaint):
        FileSource("files", into=orders, **{"path": "in"} | settings)


def test_the_status_says_what_is_waited_for(gazette_cluster, tmp_path):
    def wait_for(text):
        wait_until(lambda: text in str(shards_at(gazette_cluster.consumer)), text)

    settings = {"settle": timedelta(hours=1), "interval": timedelta(milliseconds=50)}
    client = gazette_cluster.run(FileSource("files", into=orders, path=tmp_path / "in", **settings))
    wait_for(f"there is no folder {tmp_path}/in")
    Inbox(tmp_path / "in", None).write("a.csv", csv(0, 3))
    wait_for("waiting for a.csv to be left alone")
    assert not list(client.read(orders))
