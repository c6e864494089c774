"""`gazette serve` on a real etcd."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import harness
from gazette.protocol import broker_pb2 as pb
from tests.support.ports import free_port


@dataclass(frozen=True)
class Site:
    etcd: str
    file_root: Path

    def broker(self, *flags: str) -> contextlib.AbstractContextManager[harness.Served]:
        port = free_port()
        place = [f"--etcd.address={self.etcd}", f"--broker.file-root={self.file_root}"]
        address = ["--broker.host=127.0.0.1", f"--broker.port={port}"]
        return harness.gazette_process(port, "serve", *place, *address, *flags)

    def disk(self, number: int = 0) -> str:
        """The flag that gives a broker a folder of its own, on the same disk as all else."""
        return f"--broker.dir={self.file_root.parent}/disk-{number}"

    def cluster(self, broker: harness.Served) -> harness.Cluster:
        """What a consumer needs, ours or Go's."""
        return harness.Cluster(broker.address, self.etcd, self.file_root.parent, self.file_root)


def etcd_program() -> str:
    program = shutil.which("etcd") or shutil.which("etcd", path=harness.ROOT / ".tools/etcd/bin")
    if not program:
        raise RuntimeError("etcd is not on PATH; `make test` installs it")
    return program


@contextlib.contextmanager
def site() -> Iterator[Site]:
    program = etcd_program()
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as directory:
        command = [program, f"--data-dir={directory}/etcd", f"--initial-cluster=default={peer}"]
        command += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
        command += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        (file_root := Path(directory, "fragments")).mkdir()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT) as etcd:
            try:
                yield Site(client, file_root)
            finally:
                etcd.kill()


def creation(name: str, replication: int) -> pb.ApplyRequest.Change:
    fragment = pb.JournalSpec.Fragment(
        length=64 << 20, compression_codec=pb.SNAPPY, stores=["file:///"]
    )
    fragment.refresh_interval.seconds = 60
    spec = pb.JournalSpec(name=name, replication=replication, fragment=fragment)
    return pb.ApplyRequest.Change(upsert=spec)
