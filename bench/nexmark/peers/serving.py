"""How a peer's program is driven: it stays up, so that it is warm, and runs queries on request."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path


def serve(run: Callable[[str, Path, Path], float]) -> None:
    """`run(query, lines, folder)` returns its seconds, and leaves JSON lines under `folder/out`."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Whatever the peer prints goes to its log.
    for request in sys.stdin:
        query, lines, folder = json.loads(request)
        print(run(query, Path(lines), Path(folder)), file=answers)
