"""List: the journals that a selector matches, once or as they change."""

import asyncio
from collections.abc import AsyncGenerator, Iterable

from gazette.allocator.state import Item
from gazette.broker.resolver import Resolver
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import labels, selectors
from gazette.rpc.tokens import Claims

JOURNALS_PER_MESSAGE = 25
JOURNALS_BETWEEN_PAUSES = 200  # A long search lets appends through.


async def list_journals(
    resolver: Resolver, request: pb.ListRequest, claims: Claims
) -> AsyncGenerator[pb.ListResponse, None]:
    """In a watch, an empty message ends each snapshot."""
    view = resolver.view
    matches = _Matches(request.selector, claims.selector)
    touched: set[str] = set()
    woken = asyncio.Event()

    def on_change(names: set[str]) -> None:
        touched.update(names)
        woken.set()

    view.observe(on_change)
    resolver.listeners.add(woken.set)
    try:
        while view.revision <= request.watch_resume.etcd.revision and request.watch:
            woken.clear()
            await woken.wait()
            if resolver.is_stopping:
                return
        touched.update(matches.candidates(view.items))
        is_first = True
        while is_first or (request.watch and not resolver.is_stopping):
            # The header and the specs are of one revision, later than that of the last snapshot.
            header, items = resolver.header(), {name: view.items.get(name) for name in touched}
            touched.clear()
            woken.clear()
            if await matches.update(items) or is_first:
                for response in _snapshot(resolver, header, matches.items):
                    yield response
                if not request.watch:
                    return
                yield pb.ListResponse()
            is_first = False
            if not resolver.is_stopping:
                await woken.wait()
    finally:
        view.unobserve(on_change)
        resolver.listeners.discard(woken.set)


class _Matches:
    def __init__(self, *wanted: pb.LabelSelector) -> None:
        self.items: dict[str, Item[pb.JournalSpec]] = {}
        self._selectors = [selectors.rewrite_prefix(each) for each in wanted if each.ByteSize()]

    def candidates(self, names: Iterable[str]) -> Iterable[str]:
        """Most requests ask for journals by name, and need not try the others' labels."""
        for selector in self._selectors:
            if starts := tuple(labels.values_of(selector.include, "name")):
                return [name for name in names if name.startswith(starts)]
        return names

    async def update(self, items: dict[str, Item[pb.JournalSpec] | None]) -> bool:
        """Whether a match came, went or had its spec changed."""
        has_changed = False
        for count, (name, item) in enumerate(items.items(), 1):
            old = self.items.pop(name, None)
            if item and self._is_selected(item.spec):
                self.items[name] = item
                has_changed |= old is None or old.mod_revision != item.mod_revision
            else:
                has_changed |= old is not None
            if not count % JOURNALS_BETWEEN_PAUSES:
                await asyncio.sleep(0)
        return has_changed

    def _is_selected(self, spec: pb.JournalSpec) -> bool:
        named = labels.with_label(spec.labels, "name", spec.name)
        return all(selectors.matches(selector, named) for selector in self._selectors)


def _snapshot(
    resolver: Resolver, header: pb.Header, items: dict[str, Item[pb.JournalSpec]]
) -> Iterable[pb.ListResponse]:
    names = sorted(items)
    for start in range(0, len(names) or 1, JOURNALS_PER_MESSAGE):
        response = pb.ListResponse(header=None if start else header)
        for name in names[start : start + JOURNALS_PER_MESSAGE]:
            response.journals.add(
                spec=items[name].spec,
                mod_revision=items[name].mod_revision,
                create_revision=items[name].create_revision,
                route=resolver.view.route_of(name),
            )
        yield response
