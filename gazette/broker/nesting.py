"""Listing the folder of journal a/b also finds the files of journal a/b/c."""

from collections.abc import Container, Mapping, Sequence
from itertools import accumulate

from gazette.allocator.state import Item
from gazette.broker.spool.storage import Storage
from gazette.errors import InvalidInput
from gazette.fragment.names import Fragment
from gazette.fragment.stores import list_fragments
from gazette.fragment.urls import shown_url
from gazette.protocol import broker_pb2 as pb


def is_nested(fragment: Fragment, journals: Container[str]) -> bool:
    if not fragment.postfix:
        return False
    return any(f"{fragment.journal}/{folder}" in journals for folder in _folders(fragment.postfix))


def outer_journals(
    changes: Sequence[pb.ApplyRequest.Change], items: Mapping[str, Item[pb.JournalSpec]]
) -> list[tuple[str, str, str]]:
    """Each journal to be deleted, with one that stays above it, and a store that they share."""
    deleted = {change.delete for change in changes if change.delete in items}
    return [
        (inner, outer, url)
        for inner in sorted(deleted)
        for outer in _folders(inner)
        if outer in items and outer not in deleted
        for url in items[inner].spec.fragment.stores
        if shown_url(url) in map(shown_url, items[outer].spec.fragment.stores)
    ]


def check_no_files(storage: Storage, inner: str, outer: str, url: str) -> None:
    """Blocks. Only the inner journal's spec says that its files are not the outer one's."""
    if any(list_fragments(storage.open(url), inner)):
        raise InvalidInput(
            f"journal {inner} cannot be deleted while it has fragments in {shown_url(url)}, as "
            f"journal {outer} would take them for its own; remove those files first"
        )


def _folders(path: str) -> list[str]:
    return list(accumulate(path.split("/"), lambda above, name: f"{above}/{name}"))
