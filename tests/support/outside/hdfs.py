"""A real HDFS on loopback: Hadoop's mini cluster, with one data node."""

import pytest

from examples.local.jars import can_run_jars, class_path
from tests.support.ports import free_port
from tests.support.servers import ServerProcess

VERSION = "3.5.0"
ARTIFACTS = [
    f"org.apache.hadoop:hadoop-client-minicluster:{VERSION}",
    "org.junit.jupiter:junit-jupiter-api:5.13.3",
    "org.mockito:mockito-core:4.11.0",
]


class Hdfs(ServerProcess):
    def __init__(self, directory):
        port, self._details = free_port(), directory / "details.json"
        self.url = f"hdfs://127.0.0.1:{port}/"
        command = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        command += [f"-Djava.io.tmpdir={directory}", f"-Dtest.build.data={directory}"]
        command += ["-cp", class_path(f"hadoop-{VERSION}", *ARTIFACTS)]
        command += ["org.apache.hadoop.test.MiniDFSClusterManager", "-format"]
        command += ["-nnport", port, "-writeDetails", self._details]
        super().__init__(command, directory, port)

    def start(self):
        super().start(self._details.exists)


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory):
    if not can_run_jars():
        pytest.skip("HDFS needs java and Maven's mvn")
    with Hdfs(tmp_path_factory.mktemp("hdfs")) as server:
        yield server
