"""Wrappers that report the product's inner steps to the history, and change none of them."""

import asyncio
from contextlib import aclosing

from gazette.allocator.lease import Lease
from gazette.broker.append import append
from gazette.broker.append.preparation import Refusal
from gazette.broker.epochs import succession
from gazette.broker.epochs.registry import Epochs
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.pipeline import Pipeline
from gazette.broker.spool.spool import Spool
from gazette.consumer.query.desk import QueryDesk
from gazette.consumer.replica.status import StatusReporter
from gazette.consumer.txn.committer import Committer
from gazette.etcd.embedded.store import Store
from gazette.journal.client import JournalClient
from gazette.journal.heads import Heads
from gazette.protocol import broker_pb2 as pb
from gazette.recoverylog.writer import LogWriter
from tests.simulation.cluster import BROKERS


def around(owner, name):
    """Replace a function by the decorated one, which gets the original as its first argument."""

    def replace(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *given, **named: wrapper(original, *given, **named))

    return replace


def watch_brokers(cluster, history):
    world, reached = cluster.world, history.reached

    @around(Spool, "propose")
    def _(propose, spool, proposal, *arguments):
        matches = propose(spool, proposal, *arguments)
        place = (world.current, spool.fragment.journal)
        history.held[place] = max(history.held[place], spool.fragment.end)
        reached["replicas that differed"] += not matches and proposal.end > 0  # Else it only asks.
        return matches

    @around(JournalReplica, "__init__")
    def _(init, replica, journal, *arguments):
        history.joined(world.current, journal)
        init(replica, journal, *arguments)

    @around(JournalReplica, "committed")
    def _(committed, replica, fragment, *arguments):
        history.holders[replica.journal, fragment.end].append(world.current)
        committed(replica, fragment, *arguments)

    @around(JournalReplica, "rolled")
    def _(rolled, replica, completed, opened, *arguments):
        if opened.begin > completed.end:
            history.skipped_to.add((replica.journal, opened.begin))
        rolled(replica, completed, opened, *arguments)

    @around(Spool, "roll_back")
    def _(roll_back, spool):
        reached["appends rolled back"] += bool(spool.pending)
        roll_back(spool)

    def route_of(pipeline):
        return tuple(cluster.processes[member.suffix] for member in pipeline.route.members)

    def note_end(step, pipeline, *arguments):
        step(pipeline, *arguments)
        fragment = pipeline._spool.fragment
        history.led(fragment.journal, route_of(pipeline), fragment.end)

    around(Pipeline, "__init__")(note_end)
    around(Pipeline, "apply")(note_end)

    proposed = {}  # By task: its last commit's content, and the registers before it.

    @around(Pipeline, "commit")
    def _(commit, pipeline, *arguments):
        spool = pipeline._spool
        content = b"".join(pipeline._replica.pending_content()) if spool.pending else b""
        proposed[asyncio.current_task()] = content, spool.registers
        barrier = commit(pipeline, *arguments)
        if content:
            history.commits.append((spool.fragment.journal, barrier.end, route_of(pipeline)))
        return barrier

    @around(succession, "_record")
    async def _(record, resolver, local, found, pipeline, *arguments):
        routes = history.last_routes[local.replica.journal]
        routes.append(route := route_of(pipeline))
        await record(resolver, local, found, pipeline, *arguments)
        if local.term and routes[-1] is route:
            del routes[:-1]

    @around(succession._Resumption, "_resume")
    def _(resume, resumption, seal, *arguments):
        reached["resumptions with a tail"] += seal.tail_begin < seal.end
        return resume(resumption, seal, *arguments)

    @around(Epochs, "put_stamp")
    async def _(put_stamp, epochs, run, stamp):
        await put_stamp(epochs, run, stamp)
        history.stamps[run] = stamp

    @around(Heads, "confirm")
    def _(confirm, heads, peer, journal, header, claim, *arguments):
        if claim.awaited:
            history.told_of_wait.add(asyncio.current_task())
        return confirm(heads, peer, journal, header, claim, *arguments)

    @around(append, "_append_here")
    async def _(append_here, resolver, local, *arguments):
        due = history.ends[local.replica.journal]
        try:
            response = await append_here(resolver, local, *arguments)
        except Refusal as refusal:
            if refusal.response.status == pb.INDEX_HAS_GREATER_OFFSET:
                history.asked_for_reset(local.replica.journal, cluster.replication)
            reached["fenced appends"] += refusal.response.status == pb.REGISTER_MISMATCH
            raise
        hosts = [member.suffix for member in response.header.route.members]
        commit = response.commit
        if commit.begin < commit.end:
            history.acknowledged_ends.add((commit.journal, commit.end))
        history.acknowledged(commit.journal, commit.end, hosts, cluster.replication)
        content, registers = proposed.pop(asyncio.current_task())
        history.appended(commit, content, due, registers, response.registers)
        return response

    @around(JournalClient, "read")
    async def _(read, client, journal, *arguments, **options):
        async with aclosing(read(client, journal, *arguments, **options)) as chunks:
            async for chunk in chunks:
                history.saw_bytes(journal.partition(";")[0], chunk.offset, bytes(chunk.data))
                yield chunk

    @around(Lease, "__init__")
    def _(init, lease, *arguments):
        init(lease, *arguments)
        history.leases[world.current] = lease.id

    @around(Store, "revoke")
    def _(revoke, store, lease):
        reached["leases ended"] += 1
        history.ousted.update(
            process.name
            for process, held in history.leases.items()
            if held == lease and process.name in BROKERS
        )
        revoke(store, lease)


def watch_consumers(world, history, desks):
    @around(LogWriter, "__init__")
    def _(init, writer, appender, log, author, offset, **options):
        init(writer, appender, log, author, offset, **options)
        writer.taken = (log, offset)
        history.reached["fail-overs"] += bool(history.takeovers[log])
        history.takeovers[log].append(offset)

    @around(LogWriter, "barrier")
    def _(barrier, writer, *arguments, **options):
        def judge(passed):
            if not passed.cancelled() and not passed.exception():
                history.log_was_durable(*writer.taken, passed.result())

        passed = barrier(writer, *arguments, **options)
        passed.add_done_callback(judge)
        return passed

    @around(Committer, "commit")
    async def _(commit, *arguments):
        begun, host = await commit(*arguments), world.current.name
        if begun.acks:
            begun.durable.add_done_callback(lambda _: history.committed(host))
        return begun

    @around(StatusReporter, "fail")
    def _(fail, reporter, text):
        history.shard_failed(world.current.name, text)
        fail(reporter, text)

    @around(QueryDesk, "__init__")
    def _(init, desk, shard_id, *arguments):
        init(desk, shard_id, *arguments)
        desks(desk, shard_id)


def watch_store(blob_store, history):
    @around(blob_store, "put")
    def _(put, path, *arguments):
        put(path, *arguments)
        journal, _, name = path.rpartition("/")
        if journal.startswith(".seals"):
            history.reached["seals in the store"] += 1
        elif not journal.startswith(".journals"):
            history.stored(journal, name, blob_store.blobs[path][0])

    @around(blob_store, "remove")
    def _(remove, path):
        remove(path)
        history.reached["fragments pruned"] += not path.startswith(".")
