"""A pytest plugin for `--dist loadgroup`, so that no server or JVM starts once per worker."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep Spark's tests on one worker, and likewise the tests of each other file."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            group = "spark" if "spark" in item.fixturenames else item.module.__name__
            item.add_marker(pytest.mark.xdist_group(group))
