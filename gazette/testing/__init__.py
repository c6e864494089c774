"""Test an application with no servers, or on a throw-away cluster.

Start with `harness.py`, and `crashes.py` for its crash check. `cluster.py` is the cluster, and
`plugin.py` makes pytest fixtures of both.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gazette.testing.cluster import Cluster
    from gazette.testing.harness import Harness

__all__ = ["Cluster", "Harness"]

# pytest loads this package in every run, so nothing loads until it is used.
_MODULES = {"Cluster": "cluster", "Harness": "harness"}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
