"""Windows on event time.

`settings.py` checks the settings, and `definition.py` picks an engine. `folds.py` runs a `fold` on
sorted messages. For `aggregates.py`, `panes.py` keeps fixed windows, and `keyed.py` the rest.
"""

from gazette.layers.windows.definition import Windows
from gazette.layers.windows.window import Window

__all__ = ["Window", "Windows"]
