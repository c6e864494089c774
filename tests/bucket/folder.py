"""A topic laid out by hand in a folder, with no broker anywhere."""

import shutil

import gazette
from gazette.fragment import manifests
from gazette.fragment.folder import FolderStore
from gazette.message.catalog import PARTITIONS_LABEL
from gazette.protocol.labels import CONTENT_TYPE, JSON_LINES
from tests.support.fragments import put_fragment

OLD = 24 * 3600


def lines(*numbers):
    return b"".join(b'{"n":%d}\n' % n for n in numbers)


class StoredTopic:
    def __init__(self, root, name="rows"):
        root.mkdir(exist_ok=True)
        self.root, self.name, self.journal = root, name, f"{name}/part-000"
        self.topic = gazette.Topic(name, dict)
        self.options = {"path": str(root), "topic": name}

    def describe(self, identity="1", *, journal=None, partitions=1, retention=0, **labels):
        labels = {CONTENT_TYPE: JSON_LINES, PARTITIONS_LABEL: str(partitions)} | labels
        labels = {name: [value] for name, value in labels.items()}
        manifest = manifests.Manifest(1, identity, labels, ["file:///"], retention)
        manifests.write(FolderStore("file:///", self.root), journal or self.journal, manifest)
        return self

    def put(self, begin, content, *, journal=None, postfix="", **options):
        """Returns the file."""
        journal = "/".join(filter(None, [journal or self.journal, postfix]))
        return put_fragment(self.root, journal, begin, content, **options)[1]

    def delete(self):
        for folder in (self.name, manifests.FOLDER):
            shutil.rmtree(self.root / folder, ignore_errors=True)
