"""Lists and changes shard specs and assignments, within a caller's claims."""

from gazette.consumer.deaths.record import record_keys
from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.setup.dealing import refuse_second_readers
from gazette.consumer.setup.ranges import check_keeps_range, range_key
from gazette.consumer.setup.scheme import ShardView, recovery_log_of
from gazette.errors import InvalidInput, NotFound, Unauthorized
from gazette.etcd.operations import MAX_TXN_OPS, Check, Delete, ModRevisionIs, Op, Put
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol import labels, selectors
from gazette.protocol.broker_pb2 import Header, LabelSet, ProcessSpec, Route
from gazette.protocol.routes import empty_route
from gazette.rpc.tokens import Claims


class ShardCatalog:
    def __init__(self, view: ShardView, me: ProcessSpec.ID) -> None:
        self.view = view
        self.me = me

    def header(self, route: Route | None = None) -> Header:
        return Header(process_id=self.me, route=route or empty_route(), etcd=self.view.etcd_header)

    def visible(self, shard_id: str, claims: Claims) -> cpb.ShardSpec | None:
        """A shard outside the claims looks absent."""
        item = self.view.items.get(shard_id)
        return item.spec if item and claims.allows(_labels_of(item.spec)) else None

    def list(self, request: cpb.ListRequest, claims: Claims) -> cpb.ListResponse:
        shards = [
            cpb.ListResponse.Shard(
                spec=item.spec,
                mod_revision=item.mod_revision,
                create_revision=item.create_revision,
                route=self.view.route_of(id),
                status=[assignment.value for assignment in self.view.assignments_of(id)],
            )
            for id, item in sorted(self.view.items.items())
            if self.visible(id, claims)
            and selectors.matches(request.selector, _labels_of(item.spec))
        ]
        return cpb.ListResponse(header=self.header(), shards=shards)

    async def apply(self, request: cpb.ApplyRequest, claims: Claims) -> cpb.ApplyResponse:
        checks: list[Check] = []
        writes: dict[str, Op] = {}
        for change in request.changes:
            spec = cpb.ShardSpec(id=change.delete) if change.delete else change.upsert
            self._demand(claims, spec)
            key = self.view.item_key(spec.id)
            if key in writes:
                raise InvalidInput(f"shard {spec.id} is changed twice in one request")
            if change.expect_mod_revision != -1:
                checks.append(ModRevisionIs(key, change.expect_mod_revision))
            else:  # It may replace any spec, but not undo a split that we have yet to see.
                record = self.view.get(held := range_key(self.view, spec.id))
                checks.append(ModRevisionIs(held, record.mod_revision if record else 0))
            if not change.delete:
                check_keeps_range(self.view, spec)
            writes[key] = Delete(key) if change.delete else Put(key, spec.SerializeToString())
            if change.HasField("primary_hints"):
                if change.primary_hints.log != recovery_log_of(spec):
                    raise InvalidInput(f"the hints given for shard {spec.id} name another log")
                put = StoredHints(self.view.etcd, spec).storing(change.primary_hints)
                writes[put.key] = put

        refuse_second_readers(self.view, request.changes)
        result = await self.view.etcd.txn(checks, list(writes.values()))
        await self.view.wait_for(result.revision)
        response = cpb.ApplyResponse(header=self.header())
        response.header.etcd.revision = result.revision
        response.status = cpb.OK if result.succeeded else cpb.ETCD_TRANSACTION_FAILED
        return response

    async def hints(self, request: cpb.GetHintsRequest, claims: Claims) -> cpb.GetHintsResponse:
        if (spec := self.visible(request.shard, claims)) is None:
            return cpb.GetHintsResponse(status=cpb.SHARD_NOT_FOUND, header=self.header())
        stored = StoredHints(self.view.etcd, spec)
        found = [await stored.in_store(), *await stored.all()] if stored.log else [None, None]
        in_store, primary, *backups = (
            cpb.GetHintsResponse.ResponseHints(hints=hints) for hints in found
        )
        return cpb.GetHintsResponse(
            header=self.header(),
            primary_hints=primary,
            backup_hints=backups,
            in_store_hints=in_store,
        )

    async def unassign(self, request: cpb.UnassignRequest, claims: Claims) -> cpb.UnassignResponse:
        shard_ids = list(dict.fromkeys(request.shards))
        for shard_id in shard_ids:
            self._demand(claims, cpb.ShardSpec(id=shard_id))
            if shard_id not in self.view.items:
                raise NotFound(f"there is no shard {shard_id}")

        response = cpb.UnassignResponse()
        while shard_ids:
            checks: list[Check] = []
            deletes: list[Op] = []
            affected = []
            # A shard's assignments go together, however many transactions the request needs.
            while shard_ids:
                doomed = [
                    assignment
                    for assignment in self.view.assignments_of(shard_ids[0])
                    if assignment.value.code == cpb.ReplicaStatus.FAILED
                    or (assignment.slot == 0 and not request.only_failed)
                ]
                # To unassign is to try again, so what killed its consumers is forgotten.
                record = record_keys(self.view, shard_ids[0]) if doomed else ()
                if len(deletes) + len(doomed) + len(record) > MAX_TXN_OPS:
                    break
                checks += [ModRevisionIs(each.key, each.mod_revision) for each in doomed]
                deletes += [Delete(each.key) for each in doomed] + [*map(Delete, record)]
                shard_id = shard_ids.pop(0)
                affected += [shard_id] if doomed else []
            if deletes and not request.dry_run:
                result = await self.view.etcd.txn(checks, deletes)
                await self.view.wait_for(result.revision)
                if not result.succeeded:
                    response.status = cpb.ETCD_TRANSACTION_FAILED
                    break
            response.shards.extend(affected)
        return response

    def _demand(self, claims: Claims, spec: cpb.ShardSpec) -> None:
        """The present spec counts too, or relabelling would take over another's shard."""
        is_hidden = spec.id in self.view.items and not self.visible(spec.id, claims)
        if is_hidden or not claims.allows(_labels_of(spec)):
            raise Unauthorized(f"the token does not cover shard {spec.id}")


def _labels_of(spec: cpb.ShardSpec) -> LabelSet:
    return labels.with_label(spec.labels, "id", spec.id)
