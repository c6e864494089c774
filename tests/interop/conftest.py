import os

import pytest

from tests.support.etcd import RealEtcd
from tests.support.outside.s3 import s3_server  # noqa: F401
from tests.support.tls import Certificates


@pytest.fixture(scope="session", autouse=True)
def go_gazette():
    """Of the widest scope, so that a skip comes before any server has started."""
    if not os.environ.get("GO_GAZETTE_BIN"):
        pytest.skip("GO_GAZETTE_BIN does not name a folder with Go's gazette and gazctl")


@pytest.fixture(scope="package")
def etcd(go_gazette):
    with RealEtcd() as server:
        yield server.endpoint


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))
