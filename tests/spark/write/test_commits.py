"""A driver dies or stalls at each point of a commit, and another runs the same write again."""

import asyncio
import contextlib
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark.sql.pandas.types import from_arrow_schema

import gazette
from gazette.errors import DataError, Fenced, InvalidInput, Unavailable
from gazette.journal.client import JournalClient
from gazette.message.sequencing.sequencer import Sequencer

SCHEMA = from_arrow_schema(pa.schema({"n": pa.int64()}))


class Killed(Exception):
    pass


class Wire:
    """Stands between the writers and the real broker. `fault` sees each append with content."""

    def __init__(self):
        self.fault = None

    async def carry(self, journal, content, send):
        if not content or self.fault is None:
            return await send()
        return await self.fault(journal, content, send)

    @contextlib.contextmanager
    def dying_after(self, appends):
        allowed, landed = iter(range(appends)), []

        async def fault(journal, content, send):
            if next(allowed, None) is None:
                while len(landed) < appends:
                    await asyncio.sleep(0.001)
                raise Killed
            landed.append(await send())
            return landed[-1]

        self.fault = fault
        with contextlib.suppress(Killed):
            yield
        self.fault = None
        assert len(landed) == appends

    @contextlib.contextmanager
    def stalled(self, commit, before):
        """Run `commit` until its first append to a journal named so; resume it after the block."""
        reached, resume = threading.Event(), threading.Event()

        async def fault(journal, content, send):
            if before in journal:
                self.fault = None
                reached.set()
                await asyncio.to_thread(resume.wait)
            return await send()

        self.fault = fault
        with ThreadPoolExecutor() as pool:
            outcome = pool.submit(commit)
            try:
                assert reached.wait(60), outcome.result(0)
                yield outcome
            finally:
                resume.set()


@pytest.fixture
def wire(monkeypatch):
    wire, append = Wire(), JournalClient.append

    async def through_wire(client, journal, content=b"", **options):
        return await wire.carry(
            journal, content, lambda: append(client, journal, content, **options)
        )

    monkeypatch.setattr(JournalClient, "append", through_wire)
    return wire


class Job:
    """Calls the writers as Spark does. Write i has the rows 100 i to 100 i + 99, in two tasks."""

    def __init__(self, topic, streaming, **options):
        self.topic, self.streaming = topic, streaming
        self.options = {"key": "n", "partitions": "2"} | options
        self.query = str(uuid.uuid4())
        leaf = f"query-{self.query}" if streaming else "transactions"
        self.commit_journal = f"spark-commits/{topic.name}/{leaf}"

    def writer(self, number):
        if self.streaming:
            return self.topic.source(**self.options).streamWriter(SCHEMA, False)
        source = self.topic.source(transactionId=f'día "{number}"', **self.options)
        return source.writer(SCHEMA, False)

    def run_tasks(self, number, *rows):
        """Returns the results, and ways to commit or abort them."""
        writer, first = self.writer(number), 100 * number
        rows = rows or (range(first, first + 50), range(first + 50, first + 100))
        context = SimpleNamespace(getLocalProperty={"sql.streaming.queryId": self.query}.get)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(TaskContext, "get", lambda: context)
            results = [writer.write(iter([pa.record_batch({"n": each})])) for each in rows]
        writer, extra = (self.writer(number), [number]) if self.streaming else (writer, [])
        return SimpleNamespace(
            results=results,
            commit=lambda: writer.commit(results, *extra),
            abort=lambda: writer.abort(results, *extra),
        )

    def run(self, number):
        self.run_tasks(number).commit()

    def visible(self):
        """What a consumer gets that takes a checkpoint, and so forgets, after every line."""
        return sorted(n for journal in self.journals() for n in self.consume(journal)[0])

    def remembered(self):
        return [len(self.consume(journal)[1].producers) for journal in self.journals()]

    def journals(self):
        return [f"{self.topic.name}/part-00{index}" for index in range(2)]

    def consume(self, journal):
        framing, content = gazette.Topic("any", dict).framing, self.topic.raw(journal)
        sequencer, rows, offset = Sequencer({journal: framing}), [], 0
        for line in content.splitlines(keepends=True):
            sequencer.feed(journal, offset, line)
            offset += len(line)
            while (frames := sequencer.next()) is not None:
                rows += [json.loads(row)["n"] for row in frames.data.splitlines()]
            checkpoint = sequencer.checkpoint()
        return rows, checkpoint.sources[journal]


@pytest.fixture(params=["stream", "batch"])
def job(request, topic):
    return Job(topic, request.param == "stream")


@pytest.mark.parametrize(
    "appends",
    [0, 1, 2, 3],
    ids=["before the record", "before the ACKs", "between two journals", "after the ACKs"],
)
def test_a_write_that_is_run_again_after_a_crash_in_its_commit_counts_once(job, wire, appends):
    job.run(0)
    doomed = job.run_tasks(1)
    with wire.dying_after(appends):
        doomed.commit()
    doomed.abort()  # As Spark does if it outlives the failure.
    assert len(job.visible()) == [100, 100, 150, 200][appends]

    job.run(1)
    job.run(2)

    assert job.visible() == list(range(300))


@pytest.mark.parametrize("before", ["spark-commits", "part-001"])
def test_a_stalled_driver_that_resumes_after_its_successor_changes_nothing(job, wire, before):
    job.run(0)
    with wire.stalled(job.run_tasks(1).commit, before) as old_driver:
        job.run(1)
        job.run(2)
        in_flight = job.run_tasks(3)
    in_flight.commit()

    assert job.visible() == list(range(400))
    assert job.topic.raw(job.commit_journal).count(b"\n") == 4
    fenced = job.streaming and before == "spark-commits"
    assert isinstance(old_driver.exception(), Fenced if fenced else type(None))


def test_the_first_record_counts_even_if_lost_registers_let_a_second_in(job, wire):
    job.run(0)
    with wire.stalled(job.run_tasks(1).commit, "spark-commits") as old_driver:
        job.run(1)
        registers = job.topic.call(lambda client: client.append(job.commit_journal)).registers
        first = job.topic.raw(job.commit_journal).splitlines(keepends=True)[0]
        job.topic.append(first, job.commit_journal, subtract_registers=registers)
    old_driver.result()
    assert job.topic.raw(job.commit_journal).count(b"\n") == 4

    job.run(1)

    assert job.visible() == list(range(200))


def test_a_record_whose_reply_was_lost_is_recognised(job, wire):
    async def twice(journal, content, send):
        await send()
        return await send()

    tasks = job.run_tasks(0)
    wire.fault = twice
    tasks.commit()

    assert job.visible() == list(range(100))


def test_a_stream_whose_checkpoint_went_back_is_refused(topic):
    job = Job(topic, streaming=True)
    job.run(0)
    job.run(1)

    with pytest.raises(Fenced, match=r"at batch 0, but .* has its batch 1 already"):
        job.run(0)


@pytest.mark.parametrize("rows", [range(130), range(1, 101)], ids=["more", "as many"])
def test_a_rerun_with_other_rows_says_that_they_are_not_written(job, caplog, rows):
    job.run(0)
    job.run_tasks(0, range(99, 9, -1), range(3), range(3, 10)).commit()
    assert not caplog.records

    job.run_tasks(0, rows).commit()

    assert f"100 rows to topic {job.topic.name} before, so the {len(rows)} rows" in caplog.text
    assert job.visible() == list(range(100))


def test_a_record_of_the_first_release_counts_without_a_tally(job, caplog):
    job.run(0)
    write = 1 if job.streaming else 'día "1"'
    record = {"version": 1, "write": write, "producers": [], "intents": {}}
    job.topic.append(json.dumps(record).encode() + b"\n", job.commit_journal)

    job.run(1)

    assert job.visible() == list(range(100)) and not caplog.records


def test_a_commit_without_an_id_that_fails_midway_says_what_a_rerun_would_do(topic, wire):
    async def second_is_away(journal, content, send):
        if journal.endswith("001"):
            raise Unavailable("no reply")
        return await send()

    writer = topic.source(partitions="2").writer(SCHEMA, False)
    results = [writer.write(iter([pa.record_batch({"n": range(10)})]))]
    wire.fault = second_is_away

    with pytest.raises(Unavailable, match=r"no reply.*would write those twice"):
        writer.commit(results)


def test_a_rerun_of_a_committed_transaction_appends_no_rows(topic):
    job = Job(topic, streaming=False)
    job.run(0)
    job.run(1)
    job.run(0)

    assert sum(topic.raw(journal).count(b'"n":') for journal in job.journals()) == 200


@pytest.mark.parametrize(("retire", "producers"), [("true", 1), ("False", 12)])
def test_readers_forget_the_producers_of_committed_writes(topic, retire, producers):
    job = Job(topic, streaming=True, retireProducers=retire)
    for number in range(6):
        job.run(number)

    assert job.remembered() == [producers] * 2
    assert job.visible() == list(range(600))


def test_readers_forget_a_failed_job_and_a_rerun_that_lost(topic, caplog):
    job = Job(topic, streaming=True)
    failed = job.run_tasks(0)
    failed.results.append(None)
    failed.abort()
    job.run(0)
    job.run(0)

    assert job.remembered() == [1, 1]
    assert job.visible() == list(range(100))
    assert not caplog.records


def test_a_late_copy_of_an_unanswered_append_is_not_committed_by_a_repeated_commit(topic, wire):
    job, copies = Job(topic, streaming=True), []

    async def unanswered(journal, content, send):
        wire.fault = None
        copies.append((content, journal))
        raise Unavailable("no reply")

    wire.fault = unanswered
    job.run(0)
    topic.append(*copies[0])
    job.run(0)

    assert job.visible() == list(range(100))


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("tasks_too", [False, True])
def test_late_copies_of_every_append_change_no_write(job, wire, order, tasks_too):
    copies, seen = [], set()

    async def keep_a_copy(journal, content, send):
        is_rows = b'"n":' in content
        if content not in seen and (tasks_too or not is_rows):
            seen.add(content)
            copies.append((journal, content))
            if is_rows:
                raise Unavailable("no reply")
        return await send()

    def land_copies():  # Without their register checks, as if the brokers had lost the registers.
        for journal, content in order(copies):
            job.topic.append(content, journal)

    wire.fault = keep_a_copy
    job.run(0)
    job.run(0)
    in_flight = job.run_tasks(1)
    land_copies()
    in_flight.commit()
    land_copies()
    job.run(1)
    job.run(2)

    assert job.visible() == list(range(300))


def test_a_write_that_readers_may_have_begun_to_drop_is_refused(job):
    tasks = job.run_tasks(0)
    attempt = tasks.results[0].attempt
    object.__setattr__(attempt, "began_at", attempt.began_at - 24 * 3600)

    with pytest.raises(InvalidInput, match="began 24 hours ago"):
        tasks.commit()
    assert job.visible() == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"version":2,"write":[]}\n', "offset [1-9].*format version 2"),
        (b"hello", "offset [1-9].*not a commit record"),
    ],
)
def test_an_unknown_record_is_refused(job, line, message):
    job.run(0)
    job.topic.append(line, job.commit_journal)

    with pytest.raises(DataError, match=message):
        job.run(1)
    assert job.visible() == list(range(100))
