"""The pytest fixtures. An entry point registers this module."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from gazette.testing.cluster import Cluster
    from gazette.testing.harness import Harness


@pytest.fixture
def gazette_harness() -> Iterator[Callable[..., Harness]]:
    """Call it as you would gazette.testing.Harness. What it makes is closed after the test."""
    from gazette.testing.harness import Harness

    with ExitStack() as stack:

        def make(*arguments: Any, **options: Any) -> Harness:
            return stack.enter_context(Harness(*arguments, **options))

        yield make


@pytest.fixture
def gazette_cluster() -> Iterator[Cluster]:
    """A gazette.testing.Cluster of this test's own: a real broker and etcd API on loopback."""
    from gazette.testing.cluster import Cluster

    with Cluster() as cluster:
        yield cluster
