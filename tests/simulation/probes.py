"""Wrappers that report the product's inner steps to the history, and change none of them."""

from contextlib import aclosing

from gazette.allocator.lease import Lease
from gazette.broker.append import append, rules
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.pipeline import Pipeline
from gazette.broker.spool.spool import Spool
from gazette.consumer.query.desk import QueryDesk
from gazette.consumer.replica.status import StatusReporter
from gazette.consumer.txn.committer import Committer
from gazette.etcd.embedded.store import Store
from gazette.journal.client import JournalClient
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
        place = (world.current.name, spool.fragment.journal)
        history.held[place] = max(history.held[place], spool.fragment.end)
        reached["replicas that differed"] += not matches and proposal.end > 0  # Else it only asks.
        return matches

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

    @around(Pipeline, "commit")
    def _(commit, pipeline, *arguments):
        has_content, barrier = pipeline._spool.pending, commit(pipeline, *arguments)
        if has_content:
            route = [cluster.processes[member.suffix] for member in pipeline.route.members]
            history.commits.append((pipeline._spool.fragment.journal, barrier.end, route))
        return barrier

    @around(append, "_append_here")
    async def _(append_here, *arguments):
        response = await append_here(*arguments)
        hosts = [member.suffix for member in response.header.route.members]
        commit = response.commit
        if commit.begin < commit.end:
            history.acknowledged_ends.add((commit.journal, commit.end))
        history.acknowledged(commit.journal, commit.end, hosts, cluster.replication)
        return response

    @around(rules, "admit")
    def _(admit, request, *arguments):
        status, begin = admit(request, *arguments)
        if status == pb.INDEX_HAS_GREATER_OFFSET:
            history.asked_for_reset(request.journal, cluster.replication)
        reached["fenced appends"] += status == pb.REGISTER_MISMATCH
        return status, begin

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
        if "reset-head" not in text:  # The one failure that the manual leaves to an operator.
            world.anomaly("shard failed", f"{world.current.name}: {text}")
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
        history.stored(journal, name)

    @around(blob_store, "remove")
    def _(remove, path):
        remove(path)
        history.reached["fragments pruned"] += 1
