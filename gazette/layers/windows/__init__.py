"""Windows on event time.

`definition.py` checks the settings and picks an engine. `folds.py` runs a `fold` on sorted
messages. With the `aggregates.py`, `panes.py` keeps fixed windows and `keyed.py` the other shapes.
"""

from gazette.layers.windows.definition import Windows
from gazette.layers.windows.window import Window

__all__ = ["Window", "Windows"]
