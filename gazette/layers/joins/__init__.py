"""Keyed joins of two sources on event time.

`definition.py` picks an engine: `latest.py`, or `interval.py`, which keeps messages in `sides.py`.
"""

from gazette.layers.joins.definition import Join

__all__ = ["Join"]
