"""An S3 server on loopback: SeaweedFS, or moto's server where that is not installed."""

import contextlib
import itertools
import json
import os
import re
import selectors
import socket
import socketserver
import sys
import threading
import weakref
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.support.servers import ServerProcess, find_program

BUCKET = "fragments"
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"

_SETTINGS = {"AWS_EC2_METADATA_DISABLED": "true"}
_SERVER = pytest.StashKey()


class S3Server:
    """stop() and start() make an outage: connections are cut and refused, and objects stay."""

    def __init__(self, directory):
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self._inner_port = free_port()
        weed = None if os.environ.get("S3_SERVER") == "moto" else find_program("weed")
        self.checks_signatures = weed is not None
        moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self._inner_port]
        command = _seaweed(weed, directory, self._inner_port) if weed else moto
        self._process = ServerProcess(command, directory, self._inner_port, _SETTINGS)
        self._log = directory / "log"
        self._places = itertools.count()
        self._door = None

    def __enter__(self):
        import boto3

        self.client = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3", endpoint_url=f"http://127.0.0.1:{self._inner_port}"
        )
        self._process.start(self._takes_writes)
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        self._process.stop()
        # SeaweedFS has no flag for where these go.
        for path in re.findall(r"/tmp/seaweedfs-\w+-grpc-\d+\.sock", self._log.read_text()):
            Path(path).unlink(missing_ok=True)

    def store_url(self, prefix="store"):
        """A place that no other test uses."""
        place = f"{prefix.strip('/')}-{next(self._places)}"
        return f"s3://{BUCKET}/{place}/?endpoint={self.endpoint}&region=us-east-1"

    def start(self):
        self._door = self._door or _Door(self.port, self._inner_port)

    def stop(self):
        if self._door:
            self._door.close()
            self._door = None

    def _takes_writes(self):
        from botocore.exceptions import BotoCoreError, ClientError

        with contextlib.suppress(BotoCoreError, ClientError):
            with contextlib.suppress(ClientError):
                self.client.create_bucket(Bucket=BUCKET)
            # SeaweedFS takes one write at once, then stalls the rest until it is 15 s old.
            return [self.client.put_object(Bucket=BUCKET, Key=key, Body=b"x") for key in "ab"]


def _seaweed(program, directory, port):
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = ["master.port", "volume.port", "filer.port"]
    ports += [f"{part}.port.grpc" for part in ("master", "volume", "filer", "s3")]
    flags = {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3.ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": "50MiB",
        "dir": directory,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.localSocket": "s3.sock",
        "s3.config": directory / "s3.json",
        "s3.port": port,
        "s3.port.iceberg": 0,
        **{name: free_port() for name in ports},
    }
    return [program, "server", *(f"-{name}={value}" for name, value in flags.items())]


class _Door(socketserver.ThreadingTCPServer):
    """Relays a port to the server. Closing it is far quicker than a restart of the server."""

    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, port, target):
        super().__init__(("127.0.0.1", port), None)
        self._target = target
        self._open = weakref.WeakSet()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, client, address):
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self._target)) as server,
            selectors.DefaultSelector() as selector,
        ):
            for source, sink in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, sink)
            while True:
                for key, _ in selector.select():
                    if not (data := key.fileobj.recv(1 << 18)):
                        return
                    key.data.sendall(data)

    def process_request(self, client, address):
        self._open.add(client)
        super().process_request(client, address)

    def close(self):
        self.shutdown()
        for client in list(self._open):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        self.server_close()


@pytest.fixture(scope="session")
def s3_server(request, tmp_path_factory):
    """Also gives this process, and those that it starts, the server's dummy credentials."""
    # Each conftest that imports this fixture makes a copy of it, and they share one server.
    if _SERVER not in request.config.stash:
        stack = contextlib.ExitStack()
        request.session.addfinalizer(stack.close)
        server = S3Server(tmp_path_factory.mktemp("s3"))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        request.config.stash[_SERVER] = stack.enter_context(server)
    return request.config.stash[_SERVER]
