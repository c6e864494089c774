"""Keys, and the checks and operations of a transaction. No I/O."""

from dataclasses import dataclass

# etcd's default bound on the checks, and on the operations, of one transaction.
MAX_TXN_OPS = 128


@dataclass(frozen=True, slots=True)
class KeyValue:
    key: str
    value: bytes
    create_revision: int
    mod_revision: int
    lease: int = 0


@dataclass(frozen=True, slots=True)
class ModRevisionIs:
    key: str
    revision: int  # 0: the key is absent.


@dataclass(frozen=True, slots=True)
class CreateRevisionIs:
    key: str
    revision: int  # 0: the key is absent.


@dataclass(frozen=True, slots=True)
class NoPutAfter:
    """No key under the prefix was written after the revision. Deletions go unnoticed."""

    prefix: str
    revision: int


@dataclass(frozen=True, slots=True)
class Put:
    key: str
    value: bytes
    lease: int = 0
    keep_lease: bool = False
    keep_value: bool = False  # `value` must then be empty.


@dataclass(frozen=True, slots=True)
class Delete:
    key: str


@dataclass(frozen=True, slots=True)
class Get:
    key: str


Check = ModRevisionIs | CreateRevisionIs | NoPutAfter
Op = Put | Delete | Get


@dataclass(frozen=True, slots=True)
class TxnResult:
    succeeded: bool
    revision: int
    values: list[KeyValue | None]  # One for each Get of the branch that ran.


@dataclass(frozen=True, slots=True)
class Origin:
    """Which etcd answered."""

    cluster_id: int = 0
    member_id: int = 0
    raft_term: int = 0


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Every key under a prefix, in order, as of one revision."""

    origin: Origin
    revision: int
    values: list[KeyValue]


@dataclass(frozen=True, slots=True)
class Commit:
    """All that one transaction did under a prefix. None stands for a deleted key."""

    origin: Origin
    revision: int
    changes: dict[str, KeyValue | None]
