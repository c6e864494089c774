"""List and Apply: the journals' specs."""

from collections.abc import Iterator

from gazette.broker.resolver import Resolver
from gazette.errors import InvalidInput
from gazette.etcd.operations import Check, Delete, Get, ModRevisionIs, Op, Put
from gazette.fragment.stores import Stores
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import labels, selectors

JOURNALS_PER_MESSAGE = 25


def list_journals(resolver: Resolver, request: pb.ListRequest) -> Iterator[pb.ListResponse]:
    """One snapshot, taken whole before its first message is sent."""
    if request.watch:
        raise InvalidInput("this broker cannot watch a list; list again instead")
    view, selector = resolver.view, selectors.rewrite_prefix(request.selector)
    header: pb.Header | None = resolver.header()
    journals = [
        pb.ListResponse.Journal(
            spec=item.spec,
            mod_revision=item.mod_revision,
            create_revision=item.create_revision,
            route=view.route_of(name),
        )
        for name, item in sorted(view.items.items())
        if selectors.matches(selector, labels.with_label(item.spec.labels, "name", name))
    ]
    for start in range(0, len(journals) or 1, JOURNALS_PER_MESSAGE):
        yield pb.ListResponse(
            header=header, journals=journals[start : start + JOURNALS_PER_MESSAGE]
        )
        header = None


async def apply(resolver: Resolver, stores: Stores, request: pb.ApplyRequest) -> pb.ApplyResponse:
    view = resolver.view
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
            _check_supported(change.upsert, stores)
            writes[key] = Put(key, change.upsert.SerializeToString())

    known = view.revision
    result = await view.etcd.txn(checks, list(writes.values()), [Get(key) for key in writes])
    if not result.succeeded:
        # The loser of a race looks next at what the winner wrote.
        await resolver.reach(max((kv.mod_revision for kv in result.values if kv), default=known))
        return pb.ApplyResponse(status=pb.ETCD_TRANSACTION_FAILED, header=resolver.header())
    # Deleting what does not exist makes no revision that the view would ever reach.
    if any(
        not change.delete or change.expect_mod_revision > 0 or change.delete in view.items
        for change in request.changes
    ):
        await resolver.reach(result.revision)
    response = pb.ApplyResponse(header=resolver.header())
    response.header.etcd.revision = min(result.revision, view.revision)
    return response


def _check_supported(spec: pb.JournalSpec, stores: Stores) -> None:
    unsupported = {
        "fragment.path_postfix_template": spec.fragment.path_postfix_template,
        "max_append_rate": spec.max_append_rate,
        "suspend.level": spec.suspend.level,
    }
    for field, value in unsupported.items():
        if value:
            raise InvalidInput(
                f"journal {spec.name}: this broker does not support {field}; remove it"
            )
    for url in spec.fragment.stores:
        try:
            stores.get(url)
        except InvalidInput as error:
            raise InvalidInput(f"journal {spec.name}: {error}") from None
