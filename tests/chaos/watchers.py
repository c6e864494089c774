"""What an operator would keep an eye on: the blob store, failed shards, and orphaned journals."""

import asyncio
import gzip
import re
from collections import defaultdict

import cramjam

from gazette.consumer.replica.hints import StoredHints
from gazette.protocol.consumer_pb2 import ReplicaStatus
from gazette.recoverylog.hints import hinted_segments
from tests.support.outside.s3 import BUCKET

_DECODERS = {"raw": bytes, "gz": gzip.decompress, "sz": cramjam.snappy.decompress}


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

        self._present = {key for key in await asyncio.to_thread(keys) if "/." not in key}
        self._ever_seen |= self._present

    async def needed_from(self):
        """By recovery log. What lies before may be pruned the moment that it is stored."""
        offsets = {}
        for view in self._cluster.shard_views.values():
            for item in list(view.items.values()):
                stored = StoredHints(view.etcd, item.spec)
                segments = [s for s in hinted_segments(await stored.best()) if s.log == stored.log]
                offsets[stored.log] = segments[0].first_offset if segments else 0
        return offsets

    async def record_pruned_needs(self):
        """A broker may serve a deleted fragment from its spool, so a recovery need not notice."""
        gone = {key: self._parse(key) for key in self._ever_seen - self._present}
        # Read after the listing, and later hints never need what earlier ones did not.
        for view in self._cluster.shard_views.values():
            for item in list(view.items.values()):
                segments = hinted_segments(await StoredHints(view.etcd, item.spec).best())
                for key, (log, begin, end) in gone.items():
                    if any(
                        s.log == log and s.first_offset < end and not 0 < s.last_offset <= begin
                        for s in segments
                    ) and not await asyncio.to_thread(self.get, key):
                        self._cluster.history.record("pruned", shard=item.id, fragment=key)

    def stored_through(self, needed_from):
        """By journal, the offset below which all has reached the store, pruned since or not."""
        reached = defaultdict(int, needed_from)
        for journal, begin, end in sorted(map(self._parse, self._ever_seen)):
            if begin <= reached[journal]:
                reached[journal] = max(reached[journal], end)
        return reached

    def keys_of(self, journal):
        return sorted(key for key in self._present if self._parse(key)[0] == journal)

    def get(self, key):
        """Nothing, if it has been pruned meanwhile."""
        client = self._cluster.s3.client
        try:
            return client.get_object(Bucket=BUCKET, Key=key)["Body"].read()
        except client.exceptions.NoSuchKey:
            return b""

    def replace(self, key, content):
        if self.get(key):
            self._cluster.s3.client.put_object(Bucket=BUCKET, Key=key, Body=content)

    async def record_fragments(self):
        """Brokers hide a fragment that another covers, but programs that read the store see it."""
        await self.look()
        for key in sorted(self._present):
            journal, begin, _ = self._parse(key)
            if blob := await asyncio.to_thread(self.get, key):
                data = bytes(_DECODERS[key.rpartition(".")[2]](blob))
                read = {"journal": journal, "offset": begin, "data": data}
                self._cluster.history.record("read", via=f"s3:{key}", **read)

    def _parse(self, key):
        journal, _, name = key.removeprefix(self._cluster.store_prefix).rpartition("/")
        begin, end, _ = name.split("-")
        return journal, int(begin, 16), int(end, 16)


class ShardWatcher:
    """Only a full disk, a damaged fragment or a fatal message may fail a shard.

    Once that is mended, the shard is revived as the manual says.
    """

    def __init__(self, cluster):
        self._cluster = cluster
        self._told = set()
        for view in cluster.shard_views.values():
            view.observe(self._note_failures)

    async def run(self):
        while True:
            await asyncio.sleep(0.2)
            for member in {member for member, _ in self._failures()}:
                if not (member.has_full_disk or member.role in self._cluster.unmended):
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
                error = "; ".join(assignment.value.errors)
                fields["error"], place = error[-600:], re.search(r"(\S+) at offset (\d+)", error)
                if self._cluster.is_damage(error):
                    history.record("failed on damage", **fields)
                elif place and "killed" in error and member.role in self._cluster.poisoned:
                    fields |= {"stage": member.role, "journal": place[1], "offset": int(place[2])}
                    history.record("blamed", **fields)
                    self._cluster.blamed.add(member.role)
                elif member.may_have_failed_shards:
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
        self._note_routes({j for j in view.items if any(a.raw for a in view.assignments_of(j))})

    def _note_routes(self, changed):
        for journal in changed:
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
            if before and not self._replicas[journal] and journal not in self.orphaned:
                self.orphaned.append(journal)
