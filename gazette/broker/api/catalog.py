"""Apply: changes to the journals' specs, as one etcd transaction."""

import asyncio
from collections.abc import Sequence
from functools import partial

from gazette.broker.access import may_reach
from gazette.broker.epochs.sweeping import forget
from gazette.broker.nesting import check_no_files, outer_journals
from gazette.broker.resolver import Resolver
from gazette.broker.scheme import JournalView, keeps_epochs
from gazette.broker.spool.storage import Storage
from gazette.errors import InvalidInput, Unauthorized
from gazette.etcd.operations import Check, Delete, Get, ModRevisionIs, Op, Put
from gazette.fragment.templates import check_template
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import is_being_deleted
from gazette.rpc.tokens import Claims


async def apply(
    resolver: Resolver, storage: Storage, request: pb.ApplyRequest, claims: Claims
) -> pb.ApplyResponse:
    view = resolver.view
    for change in request.changes:
        _check_claims(resolver, change, claims)
        _check_known_to_all(view, change.upsert)
    await storage.run(lambda: _check_storage(request.changes, storage))
    for inner, outer, url in outer_journals(request.changes, view.items):
        await storage.run(partial(check_no_files, storage, inner, outer, url))
    checks: list[Check] = []
    writes: dict[str, Op] = {}
    for change in request.changes:
        name = change.delete or change.upsert.name
        key = view.item_key(name)
        if key in writes:
            raise InvalidInput(f"journal {name} is changed twice in one request")
        if change.expect_mod_revision != -1:
            checks.append(ModRevisionIs(key, change.expect_mod_revision))
        if change.delete:
            writes[key] = Delete(key)
        else:
            old = view.items.get(name)
            # A spec that forgot where a suspension ended could have its offsets used again.
            if old and old.spec.suspend.offset and not change.upsert.HasField("suspend"):
                change.upsert.suspend.offset = old.spec.suspend.offset
            writes[key] = Put(key, change.upsert.SerializeToString())

    known = view.revision
    deleted = filter(None, (view.items.get(change.delete) for change in request.changes))
    purged = [item.spec.name for item in deleted if is_being_deleted(item.spec)]
    result = await view.etcd.txn(checks, list(writes.values()), [Get(key) for key in writes])
    if not result.succeeded:
        # The loser of a race looks next at what the winner wrote.
        await resolver.reach(max((kv.mod_revision for kv in result.values if kv), default=known))
        return pb.ApplyResponse(status=pb.ETCD_TRANSACTION_FAILED, header=resolver.header())
    await asyncio.gather(*(forget(view, resolver.epochs, name) for name in purged))
    # Deleting what does not exist makes no revision that the view would ever reach.
    if any(
        not change.delete or change.expect_mod_revision > 0 or change.delete in view.items
        for change in request.changes
    ):
        await resolver.reach(result.revision)
    response = pb.ApplyResponse(header=resolver.header())
    response.header.etcd.revision = min(result.revision, view.revision)
    return response


def _check_claims(resolver: Resolver, change: pb.ApplyRequest.Change, claims: Claims) -> None:
    """The old spec counts too, or relabelling would take over another's journal."""
    new = pb.JournalSpec(name=change.delete) if change.delete else change.upsert
    old = resolver.view.items.get(new.name)
    if not may_reach(claims, new) or (old and not may_reach(claims, old.spec)):
        raise Unauthorized(f"the token's selector does not cover journal {new.name}")


def _check_known_to_all(view: JournalView, spec: pb.JournalSpec) -> None:
    """A broker that cannot decode a spec takes the journal for deleted."""
    if not any(url.startswith("hdfs:") for url in spec.fragment.stores):
        return
    for member in view.members.values():
        if (held := view.get(member.key)) and not keeps_epochs(held.value):
            raise InvalidInput(
                f"journal {spec.name}: broker {member.suffix} knows no hdfs store, as it is Go's "
                "or of an earlier release; replace it first"
            )


def _check_storage(changes: Sequence[pb.ApplyRequest.Change], storage: Storage) -> None:
    for spec in (change.upsert for change in changes):
        try:
            if spec.fragment.path_postfix_template:
                check_template(spec.fragment.path_postfix_template)
            for url in spec.fragment.stores:
                storage.open(url, keep=False)
        except InvalidInput as error:
            raise InvalidInput(f"journal {spec.name}: {error}") from None
