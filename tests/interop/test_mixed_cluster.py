"""Go's brokers and ours in one cluster, and on one store."""

import asyncio
import contextlib
import itertools
import random

import pytest

from gazette.errors import Fenced
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import parse_selector
from tests.interop.go import Gazctl, GoBroker, OurBroker
from tests.interop.specs import creation, read
from tests.support.brokers import fresh_prefix
from tests.support.etcd import running
from tests.support.tls import KEYS
from tests.support.waiting import DEADLINE, eventually

KINDS = {"go": GoBroker, "ours": OurBroker}
JOURNALS = [f"mixed/{number}" for number in range(6)]
BOTH_WAYS = [("go", "ours"), ("ours", "go")]


@pytest.fixture
def start(etcd, tmp_path):
    """Starts a broker in a zone of its own. The first to start leads the allocator."""
    serials, shared_prefix = itertools.count(), fresh_prefix()

    async def start(kind, *flags, prefix=shared_prefix, **options):
        name = f"{kind}-{next(serials)}"
        broker = KINDS[kind](etcd, tmp_path, *flags, prefix=prefix, id=name, zone=name, **options)
        return await asyncio.to_thread(stack.enter_context, broker)

    with contextlib.ExitStack() as stack:
        yield start


async def primaries_once_held_by(client, brokers):
    async def settled():
        routes = {each.spec.name: each.route for each in await client.list("prefix=mixed/")}
        held = all(
            {m.suffix for m in r.members} == {b.id for b in brokers} for r in routes.values()
        )
        if held and all(route.primary >= 0 for route in routes.values()):
            return {name: route.members[route.primary].suffix for name, route in routes.items()}

    return await eventually(settled, "the journals to be assigned")


async def create_journals_led_by_each(client, brokers, **options):
    async def spread():
        routes = [each.route for each in await client.list("prefix=mixed/")]
        alone = {route.members[0].suffix for route in routes if len(route.members) == 1}
        return len(alone) == len(brokers) and all(route.primary == 0 for route in routes)

    # Go's allocator balances replicas but not primaries, so each journal begins with one.
    changes = [creation(name, **options) for name in JOURNALS]
    revision = await client.apply(changes)
    await eventually(spread, "each broker to get journals")
    for change in changes:
        change.expect_mod_revision, change.upsert.replication = revision, 2
    await client.apply(changes)
    primaries = await primaries_once_held_by(client, brokers)
    assert set(primaries.values()) == {broker.id for broker in brokers}


class Load:
    """Appends to every journal without pause, and remembers what was acknowledged where."""

    def __init__(self, client):
        self._client = client
        self._acknowledged = {journal: [] for journal in JOURNALS}

    async def run(self):
        for number in itertools.count():
            await asyncio.gather(*(self._append(journal, number) for journal in JOURNALS))
            await asyncio.sleep(0.02)

    async def _append(self, journal, number):
        line = f"{journal} {number} {'.' * 100}\n".encode()
        commit = (await self._client.append(journal, line)).commit
        self._acknowledged[journal].append((commit.begin, line))

    async def advance(self):
        goal = 10 + max(map(len, self._acknowledged.values()))
        await eventually(lambda: min(map(len, self._acknowledged.values())) >= goal, "appends")

    async def assert_intact(self, client):
        for journal, appends in self._acknowledged.items():
            # A new Go replica takes the end of its last listing of the store for the head.
            end = appends[-1][0] + len(appends[-1][1])
            async with asyncio.timeout(DEADLINE):
                content = await read(client, journal, block=True, end_offset=end)
            assert [content[at : at + len(line)] for at, line in appends] == [a[1] for a in appends]


@pytest.mark.parametrize(("first", "second"), BOTH_WAYS)
async def test_each_kind_replicates_and_forwards_to_the_other_over_tls(
    start, certificates, first, second
):
    flags = [*certificates.server_flags("broker"), f"--broker.auth-keys={KEYS}"]
    brokers = [await start(kind, *flags, secure=True) for kind in (first, second)]
    options = {"security": certificates.client(auth_keys=KEYS), "patience": 60, "max_routes": 0}
    async with (
        JournalClient(brokers[0].endpoint, **options) as one,
        JournalClient(brokers[1].endpoint, **options) as other,
    ):
        await create_journals_led_by_each(one, brokers, length=1 << 24)
        large = random.randbytes(3 << 20)
        for journal in JOURNALS:
            await one.append(journal, b"one", union_registers=label_set({"author": "one"}))
            await other.append(journal, large, check_registers=parse_selector("author=one"))
            with pytest.raises(Fenced):
                await other.append(journal, b"no", check_registers=parse_selector("author=other"))
            assert await read(one, journal) == await read(other, journal) == b"one" + large


@pytest.mark.parametrize("how", ["kill", "stop"])
@pytest.mark.parametrize(("lost", "kept"), BOTH_WAYS)
async def test_losing_either_kind_under_load_loses_no_acknowledged_byte(start, lost, kept, how):
    victim, survivor = await start(lost, "--etcd.lease=5s"), await start(kept)
    async with JournalClient(survivor.endpoint, patience=60) as client:
        await create_journals_led_by_each(client, [victim, survivor])
        load = Load(client)
        async with running(load.run()):
            await load.advance()
            for journal in JOURNALS:
                await client.append(journal, b"\n", union_registers=label_set({"author": "kept"}))
            if how == "kill":
                victim.kill()
            spare = await start(kept)
            if how == "stop":
                assert await asyncio.to_thread(victim.stop) == 0
            await primaries_once_held_by(client, [survivor, spare])
            await load.advance()
        for journal in JOURNALS:
            assert (await client.append(journal)).registers == label_set({"author": "kept"})
        # Go's replicas put off their uploads for minutes, but not past their exit.
        await start(kept)
        assert await asyncio.to_thread(survivor.stop) == 0
    async with JournalClient(spare.endpoint, patience=60) as client:
        await load.assert_intact(client)


async def test_ours_is_evicted_over_tls_while_a_go_broker_leads(start, certificates):
    flags = [*certificates.server_flags("broker"), "--etcd.lease=10m"]
    leader, victim = [await start(kind, *flags, secure=True) for kind in ("go", "ours")]
    async with JournalClient(
        leader.endpoint, security=certificates.client(), patience=60
    ) as client:
        await create_journals_led_by_each(client, [leader, victim])
        witness, load = await start("ours", *flags, secure=True), Load(client)
        async with running(load.run()):
            await load.advance()
            victim.kill(machine=True)
            await primaries_once_held_by(client, [leader, witness])
            await load.advance()
        await load.assert_intact(client)
    assert "evicted" in witness.output() and "decod" not in leader.output()


@pytest.mark.parametrize("store", ["file", "s3"])
@pytest.mark.parametrize(("writer", "reader"), BOTH_WAYS)
async def test_each_kind_reads_the_others_fragments_in_every_codec(
    start, request, tmp_path, writer, reader, store
):
    codecs = [pb.NONE, pb.GZIP, pb.ZSTANDARD, pb.SNAPPY]
    url = "file:///"
    if store == "s3":
        url = request.getfixturevalue("s3_server").store_url()
        codecs.append(pb.GZIP_OFFLOAD_DECOMPRESSION)
    changes = [creation(f"codec/{c}", codec=c, store=url, length=2 << 20) for c in codecs]
    names = [change.upsert.name for change in changes]
    for change in changes:
        template = 'year={{ .Spool.FirstAppendTime.Format "2006" }}'
        change.upsert.fragment.path_postfix_template = template
    # Past 1 MiB, Go begins a new gzip member.
    pieces = [b"first\n", *(random.randbytes(700_000).hex().encode() for _ in range(3))]

    async def stored_everything():
        listed = [each.spec for name in names for each in await client.fragments(name)]
        return all(each.backing_store and each.path_postfix[:5] == "year=" for each in listed)

    async with JournalClient((await start(writer)).endpoint, patience=60) as client:
        await client.apply(changes)
        for name in names:
            for piece in pieces:
                await client.append(name, piece)
            await client.suspend(name, force=True)  # Rolls the spool.
        await eventually(stored_everything, "the fragments to be stored")

    endpoint = (await start(reader, prefix=fresh_prefix())).endpoint
    gazctl = Gazctl(tmp_path, "journals", f"--broker.address={endpoint}", "--broker.cache.size=9")
    async with (
        JournalClient(endpoint, patience=60) as client,
        JournalClient(endpoint, patience=60, file_root=tmp_path) as direct,
    ):
        await client.apply(changes)
        whole = b"".join(pieces)
        for name, codec in zip(names, codecs, strict=True):
            assert {each.spec.compression_codec for each in await client.fragments(name)} == {codec}
            assert await read(client, name) == whole
            assert await read(direct, name, 100) == whole[100:]
            if codec != pb.ZSTANDARD:  # Go's gazctl spins at the end of these, its own too.
                assert gazctl("read", "-l", f"name={name}", f"--file-root={tmp_path}") == whole
