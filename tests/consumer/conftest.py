import pytest

from tests.support.dev import DevProcess


@pytest.fixture(scope="package")
def dev(tmp_path_factory):
    with DevProcess(tmp_path_factory.mktemp("dev")) as process:
        yield process
