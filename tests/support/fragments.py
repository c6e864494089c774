"""Fragments put straight into a folder, as if a broker had uploaded them."""

import hashlib
import os
import time

from gazette.fragment.folder import FolderStore
from gazette.fragment.names import Fragment
from gazette.fragment.stores import write_fragment
from gazette.protocol import broker_pb2 as pb


def put_fragment(root, journal, begin, content, *, codec=pb.NONE, age=0, store="file:///"):
    """Returns the fragment and its file."""
    sha1 = hashlib.sha1(content).digest()
    fragment = Fragment(journal, begin, begin + len(content), sha1, codec, store)
    write_fragment(FolderStore(store, root), fragment, [content])
    file = root / store.removeprefix("file:///") / fragment.path
    os.utime(file, (time.time() - age,) * 2)
    return fragment, file


def flip_a_bit(file, at):
    content = bytearray(file.read_bytes())
    content[at] ^= 1
    file.write_bytes(content)
