"""Writes down what happens, as the JSON lines that the checker reads."""

import json
import time


class History:
    """Without a path it keeps nothing. Bytes are written as Latin-1 text."""

    def __init__(self, path=None):
        self._began = time.monotonic()
        self._file = path and open(path, "w", encoding="utf-8", buffering=1)  # noqa: SIM115
        self.alarm = None
        """The first event after which a run need not go on."""

    def now(self):
        return round(time.monotonic() - self._began, 4)

    def record(self, kind, /, **fields):
        if self._file:
            event = {"type": kind, "at": self.now(), **fields}
            self._file.write(json.dumps(event, default=lambda data: data.decode("latin-1")) + "\n")

    def raise_alarm(self, kind, /, **fields):
        self.record(kind, **fields)
        self.alarm = self.alarm or f"{kind}: {fields}"

    def close(self):
        if self._file:
            self._file.close()
            self._file = None
