"""One Spark session for the whole run, as starting one takes ten seconds of CPU."""

import pytest


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from examples.local_spark import start_spark

    # Two cores, and two attempts for each task.
    session = start_spark(tmp_path_factory.mktemp("spark"), master="local[2,2]")
    yield session
    session.stop()
