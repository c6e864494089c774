"""Bugs to plant in the product, one to a run, which the simulation must notice."""

import asyncio

from gazette.broker.replica import JournalReplica
from gazette.broker.replication.pipeline import Pipeline
from gazette.consumer.query.desk import QueryDesk
from gazette.consumer.replica import primary
from gazette.journal.appender import Appender
from gazette.recoverylog.writer import LogWriter
from tests.simulation.probes import around

BUGS = {}


def bug(plant):
    BUGS[plant.__name__] = plant


@bug
def acknowledge_before_replicas():
    @around(Pipeline, "settled")
    async def _(settled, pipeline, barrier):
        if barrier.mismatches is not None:
            await settled(pipeline, barrier)


@bug
def reveal_before_replicas():
    @around(Pipeline, "commit")
    def _(commit, pipeline, registers):
        barrier = commit(pipeline, registers)
        pipeline._replica.reveal(barrier.end)
        return barrier


@bug
def commit_abandoned_appends():
    @around(Pipeline, "roll_back")
    def _(roll_back, pipeline):
        if pipeline.is_open and pipeline._spool.pending:
            pipeline.commit(pipeline._spool.registers)


@bug
def no_fence():
    @around(Appender, "append")
    def _(append, *arguments, check_registers=None, **options):
        return append(*arguments, **options)


@bug
def ack_before_commit():
    @around(Appender, "append")
    def _(append, appender, journal, data=b"", *, after=(), **options):
        after = after if journal.startswith("recovery/") else ()
        return append(appender, journal, data, after=after, **options)


@bug
def commit_before_outputs():
    @around(LogWriter, "hold_until")
    def _(hold_until, writer, outputs):
        pass


@bug
def acks_not_repeated():
    primary.repeat_acks = lambda *_: asyncio.sleep(0)


@bug
def answer_before_commit():
    @around(QueryDesk, "answer_due")
    def _(answer_due, desk, processor, thread, durable):
        return answer_due(desk, processor, thread, asyncio.gather())


@bug
def spools_never_stored():
    JournalReplica._complete = lambda *_: None
