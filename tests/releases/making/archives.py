"""Packs a folder, provided that it says nothing of the machine that wrote it."""

import gzip
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.releases.history import ROOT


def archive(folder, into):
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        for place in (folder.parent, ROOT, sys.prefix, f"{tempfile.gettempdir()}/"):
            assert os.fsencode(place) not in content, f"{path} mentions {place}"
    with tarfile.open(into / f"{folder.name}.tar.xz", "x:xz") as tar:
        tar.add(folder, folder.name, filter=_without_owner)


def _without_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
