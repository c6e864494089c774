"""What an operator would keep an eye on: the blob store, failed shards, and orphaned journals."""

import asyncio
import gzip
from collections import defaultdict

from gazette.consumer.replica.hints import StoredHints
from gazette.protocol.consumer_pb2 import ReplicaStatus
from gazette.recoverylog.hints import hinted_segments
from tests.chaos.cluster import JOURNALS
from tests.support.s3 import BUCKET


class StoreWatcher:
    """Looks at the bucket itself, past every proxy and broker."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._ever_seen, self._present = set(), set()

    @property
    def pruned(self):
        return len(self._ever_seen - self._present)

    async def run(self):
        while True:
            await self.look()
            await asyncio.sleep(2)

    async def look(self):
        def keys():
            pages = self._cluster.s3.client.get_paginator("list_objects_v2").paginate(
                Bucket=BUCKET, Prefix=self._cluster.store_prefix
            )
            return {found["Key"] for page in pages for found in page.get("Contents", ())}

        self._present = await asyncio.to_thread(keys)
        self._ever_seen |= self._present

    async def needed_from(self):
        """By recovery log. What lies before may be pruned the moment that it is stored."""
        offsets = {}
        for view in self._cluster.shard_views.values():
            for item in list(view.items.values()):
                stored = StoredHints(view.etcd, item.spec)
                segments = hinted_segments(await stored.best())
                offsets[stored.log] = segments[0].first_offset if segments else 0
        return offsets

    def stored_through(self, needed_from):
        """By journal, the offset below which all has reached the store, pruned since or not."""
        reached = defaultdict(int, needed_from)
        for journal, begin, end in sorted(map(self._parse, self._ever_seen)):
            if begin <= reached[journal]:
                reached[journal] = max(reached[journal], end)
        return reached

    async def record_fragments(self):
        """Brokers hide a fragment that another covers, but programs that read the store see it."""
        await self.look()
        client = self._cluster.s3.client

        def fetch(key):
            try:
                return gzip.decompress(client.get_object(Bucket=BUCKET, Key=key)["Body"].read())
            except client.exceptions.NoSuchKey:  # Pruned meanwhile.
                return b""

        for key in sorted(self._present):
            journal, begin, _ = self._parse(key)
            if data := await asyncio.to_thread(fetch, key):
                read = {"journal": journal, "offset": begin, "data": data}
                self._cluster.history.record("read", via=f"s3:{key}", **read)

    def _parse(self, key):
        journal, _, name = key.removeprefix(self._cluster.store_prefix).rpartition("/")
        begin, end, _ = name.split("-")
        return journal, int(begin, 16), int(end, 16)


class ShardWatcher:
    """Only a full disk may fail a shard. Once there is room, it is revived as the manual says."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._told = set()
        for view in cluster.shard_views.values():
            view.observe(self._note_failures)

    async def run(self):
        while True:
            await asyncio.sleep(0.2)
            for member in {member for member, _ in self._failures()}:
                if member.may_have_failed_shards and not member.has_full_disk:
                    address = f"--consumer.address=http://127.0.0.1:{member.port}"
                    await self._cluster.gazctl("shards", "unassign", "-lid", "--failed", address)

    def _failures(self):
        return [
            (self._cluster.members[assignment.suffix.partition(".")[0]], assignment)
            for view in self._cluster.shard_views.values()
            for shard in view.items
            for assignment in view.assignments_of(shard)
            if assignment.value.code == ReplicaStatus.FAILED
        ]

    def _note_failures(self, _):
        history = self._cluster.history
        for member, assignment in self._failures():
            if assignment.create_revision not in self._told:
                self._told.add(assignment.create_revision)
                fields = {"member": member.name, "shard": assignment.item_id}
                fields["error"] = "; ".join(assignment.value.errors)[-600:]
                if member.may_have_failed_shards:
                    history.record("failed on a full disk", **fields)
                else:
                    history.raise_alarm("failed", **fields)


class RouteWatcher:
    """Notices when a journal has lost every replica at once, which the promises do not cover.

    No schedule does that, but a starved machine can let the leases of unharmed brokers run out.
    """

    def __init__(self, cluster):
        self._cluster = cluster
        self._routes = {}
        self._replicas = defaultdict(set)
        self.orphaned = []
        view = cluster.journal_view
        view.observe(self._note_routes)
        # Or a swap of primaries, as a journal's first change, would hide that it was a replica.
        self._note_routes({j for j in JOURNALS if any(a.raw for a in view.assignments_of(j))})

    def _note_routes(self, changed):
        for journal in changed & set(JOURNALS):
            held = self._cluster.journal_view.assignments_of(journal)
            route = [f"{a.suffix}#{a.slot}{'' if a.raw else ' (new)'}" for a in held]
            if route != self._routes.get(journal):
                self._routes[journal] = route
                self._cluster.history.record("route", journal=journal, members=route)
            # A primary that swaps with a peer loses its assignment's value, but keeps its spool.
            before = self._replicas[journal]
            self._replicas[journal] = {
                (a.suffix, a.lease) for a in held if a.raw or (a.suffix, a.lease) in before
            }
            if not self._replicas[journal] and journal not in self.orphaned:
                self.orphaned.append(journal)
