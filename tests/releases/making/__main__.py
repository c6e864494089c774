"""Adds samples to a release's folder. It replaces none.

    unshare -r --uts sh -c 'hostname localhost && python -m tests.releases.making FOLDER SAMPLE...'

The samples are dev, cluster, tables and records. The namespace hides the machine's name, which
RocksDB writes into its tables. To have an older release write one, set PYTHONSAFEPATH=1, and
PYTHONPATH to that release's checkout of `gazette` and then this repository.

`release-1` has `cluster` made in that way, and `dev` and the layers of `tables` by that release's
own forms of these scripts. `release-2` has `dev`, `tables` and `records`.
"""

import importlib
import socket
import sys
from pathlib import Path

if __name__ == "__main__":
    if len(sys.argv) < 3 or socket.gethostname() != "localhost":
        sys.exit(__doc__)
    for sample in sys.argv[2:]:
        importlib.import_module(f"tests.releases.making.{sample}").make(Path(sys.argv[1]))
