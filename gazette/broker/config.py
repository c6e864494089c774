"""What a broker is told at its start."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gazette.rpc.security import Security


@dataclass(frozen=True)
class BrokerConfig:
    etcd: Sequence[str]
    id: str
    zone: str = "local"
    host: str = "127.0.0.1"
    port: int = 0
    prefix: str = "/gazette/cluster"
    lease: float = 20.0
    keeper_process: bool = True  # Whether a helper process renews the lease.
    limit: int = 1024  # Of journals.
    max_replication: int = 9
    default_replication: int = 3
    default_stores: Sequence[str] = ()
    file_root: Path | None = None
    file_only: bool = False  # Whether every store stands for file:///.
    spool_folder: Path | None = None  # Spools here are synced before each acknowledgement.
    is_alone: bool = False  # Whether its folder and its etcd are only ever copied together.
    stamp_seconds: float = 10.0  # An image of the disk that is older than this is known for one.
    seal_patience: float = 3.0  # Seconds for which appends wait for a journal's last brokers.
    max_append_rate: int = 0  # Bytes a second for each journal; 0 is unlimited.
    min_append_rate: int = 64 << 10
    max_message_size: int = 4 << 20
    auto_suspend: bool = False
    allowed_origins: Sequence[str] = ()
    debug_port: int | None = None
    debug_private: bool = False  # Whether /debug is kept off the main port.
    append_patience: float = 10.0  # Seconds for which an appender may stall.
    hold_seconds: float = 0.5  # How long, in all, an append may hold its journal and send nothing.
    peer_patience: float = 30.0  # Seconds for which a replica may fail to answer.
    pulse_seconds: float = 60.0
    # Owed to a slow or failing store, past which its journals take no more.
    max_backlog_bytes: int = 1 << 30
    drain_seconds: float = 15.0  # How long running calls may delay an exit.
    security: Security = Security()
    etcd_security: Security = Security()
