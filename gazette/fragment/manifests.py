"""A journal's manifest: what a reader of the bare store must know of its spec. Every call blocks.

Manifests lie outside every journal's folder, so no broker lists one among the fragments, and no
engine reads one as data.
"""

from collections.abc import Iterator

import msgspec

from gazette.errors import DataError, NotFound
from gazette.fragment.blobs import BlobStore
from gazette.fragment.urls import shown_url
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import to_seconds
from gazette.protocol.labels import values_of

FOLDER = ".journals-v1"
NAME = "manifest.json"
VERSION = 1

Labels = dict[str, list[str]]

_MAX_BYTES = 8 << 20


class Manifest(msgspec.Struct, frozen=True):
    version: int
    identity: str
    """Another journal of the same name has another. So may this one, after etcd is restored."""
    labels: Labels
    stores: list[str]
    retention: float
    record: msgspec.Raw = msgspec.Raw(b"null")
    """What the labels hold in packed form, for other programs."""

    @classmethod
    def of(cls, spec: pb.JournalSpec, identity: str, record: bytes = b"null") -> "Manifest":
        return cls(
            VERSION,
            identity,
            {label.name: values_of(spec.labels, label.name) for label in spec.labels.labels},
            [shown_url(url) for url in spec.fragment.stores],
            to_seconds(spec.fragment.retention),
            msgspec.Raw(record),
        )


class _Versioned(msgspec.Struct):
    version: int


def identity_of(etcd: pb.Header.Etcd, create_revision: int) -> str:
    return f"{etcd.cluster_id:x}-{create_revision}"


def decode(document: bytes, place: str) -> Manifest:
    try:
        if (version := msgspec.json.decode(document, type=_Versioned).version) != VERSION:
            raise DataError(
                f"{place} has version {version}, but this Gazette reads only version {VERSION}; "
                "upgrade it"
            )
        return msgspec.json.decode(document, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DataError(
            f"{place} is damaged ({error}); the journal's broker writes it again within ten "
            "minutes, or else delete it"
        ) from None


def read(store: BlobStore, journal: str) -> Manifest | None:
    try:
        with store.open(_path(journal)) as source:
            document = source.read(_MAX_BYTES)
    except NotFound:
        return None
    return decode(document, f"{_path(journal)} in store {shown_url(store.url)}")


def write(store: BlobStore, journal: str, manifest: Manifest) -> None:
    store.put(_path(journal), [msgspec.json.encode(manifest), b"\n"])


def remove(store: BlobStore, journal: str) -> None:
    store.remove(_path(journal))


def journals_in(store: BlobStore, folder: str) -> Iterator[str]:
    """Those that have a manifest, at any depth below the folder."""
    for blob in store.list(f"{FOLDER}/{folder}".removesuffix("/")):
        below, _, name = blob.path.rpartition("/")
        if below and name == NAME:
            yield f"{folder}/{below}".removeprefix("/")


def _path(journal: str) -> str:
    return f"{FOLDER}/{journal}/{NAME}"
