"""The chaos suite's chain, with a handler that can be blocked from outside."""

import tempfile
import time
from pathlib import Path

from tests.chaos import apps

BLOCK = "block"  # While a consumer's temporary folder holds a file of this name.


class Tally(apps.Tally):
    def consume(self, txn, event):
        while Path(tempfile.gettempdir(), BLOCK).exists():
            time.sleep(0.1)
        super().consume(txn, event)


Ledger, Gather = apps.Ledger, apps.Gather
