"""The settings of one consumer process."""

import ipaddress
import re
import secrets
import socket
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from gazette.message.position import Position
from gazette.protocol.broker_pb2 import ProcessSpec
from gazette.rpc.security import Security

_MAX_ZONE = 32


@dataclass(frozen=True)
class ConsumerConfig:
    broker: str = "http://localhost:8080"
    etcd: str = "http://localhost:2379"
    """One URL, or several with commas between."""
    lease: float = 10.0
    """Seconds after which a silent process loses its shards."""
    host: str | None = None
    """By default this machine's name, or localhost if the broker is on loopback."""
    port: int = 8081
    id: str | None = None
    zone: str | None = None
    """By default one for each machine, which keeps a standby off its primary's."""
    limit: int = 1024
    """The most primaries and standbys to hold."""
    directory: Path | None = None
    """Where shards keep their local files; by default the temporary folder."""
    security: Security = Security()
    """Of this consumer's own port, and for calling the other consumers."""
    broker_security: Security = Security()
    etcd_security: Security = Security()
    hint_interval: float = 10.0
    """Seconds between a primary's hints, which bound how much a recovery reads in vain."""
    prune_interval: float | None = None
    """Seconds between a primary's prunings of its recovery log; None for never."""
    file_root: Path | None = None
    """Where `file://` stores are, for pruning."""
    start_from: datetime | Position | None = None
    """Where shards that do not exist yet will begin."""
    companions: tuple[str, ...] = ()
    """The names of the applications that one command has started together."""

    def listen_host(self) -> str:
        if self.host:
            return self.host
        return "localhost" if _is_loopback(self.broker) else socket.gethostname()

    def process_id(self) -> ProcessSpec.ID:
        machine = re.sub(r"[^\w.+-]", "-", socket.gethostname(), flags=re.ASCII)
        # Random, so that a restart never waits for its predecessor's lease.
        suffix = self.id or f"{machine.split('.')[0]}-{secrets.token_hex(3)}"
        return ProcessSpec.ID(zone=self.zone or _shorten(machine), suffix=suffix)


def _shorten(machine: str) -> str:
    # Both ends stay, as machines' names may differ at either.
    half = _MAX_ZONE // 2
    return machine if len(machine) <= _MAX_ZONE else machine[:half] + machine[-half:]


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
