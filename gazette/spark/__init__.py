"""Gazette as a Spark data source and sink.

Start with `source.py`, the class that Spark knows, which leads to `read/` and `write/`.
`backfilling.py` runs an application over history, `lake/` keeps tables up to date, and `state/`
reads an application's state.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gazette.spark.lake.parquet import sync_parquet
from gazette.spark.lake.table import sync_table
from gazette.spark.registration import register, schema_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from gazette.consumer.application import Application
    from gazette.consumer.backfill.run import BackfillConfig, BackfillProgress
    from gazette.layers.state import State
    from gazette.message.keys import AnyKey
    from gazette.rpc.security import Security

__all__ = [
    "BackfillProgress",
    "backfill",
    "read_state",
    "register",
    "schema_of",
    "sync_parquet",
    "sync_table",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Each of Spark's workers imports this package, and most have no use for a consumer."""
        if name != "BackfillProgress":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gazette.consumer.backfill.run import BackfillProgress

        return BackfillProgress


def backfill(
    spark: SparkSession,
    application: type[Application[Any, Any]] | str,
    *,
    broker: str = "http://localhost:8080",
    etcd: str = "http://localhost:2379",
    file_root: str | os.PathLike[str] | None = None,
    direct_reads: bool = True,
    broker_security: Security | Callable[[], Security] | None = None,
    etcd_security: Security | Callable[[], Security] | None = None,
    factory: Callable[[], Application[Any, Any]] | None = None,
    progress: Callable[[BackfillProgress], object] | None = None,
) -> BackfillProgress:
    """Run an application, or `module:Class`, over all that its sources hold now.

    Each shard is a task, and `gazette run` carries on from where they end. Raises Conflict if the
    application's consumers run, or start meanwhile. After any failure, a rerun resumes.

    With `direct_reads`, fragments are read from their store, those of a `file:///` store only with
    `file_root`. A security that is given as a function is built in each process, so its secrets do
    not travel.
    `progress` is called every two seconds; by default it prints a line to standard error.
    """
    from gazette.spark.backfilling import run_backfill

    config = _config(broker, etcd, file_root, direct_reads, broker_security, etcd_security)
    show = progress or (lambda state: print(f"Backfill: {state}", file=sys.stderr, flush=True))
    return run_backfill(spark, application, config, factory, show)


def read_state(
    spark: SparkSession,
    application: type[Application[Any, Any]] | str,
    state: State[Any] | str | None = None,
    *,
    family: str | None = None,
    table: str | None = None,
    prefix: AnyKey | None = None,
    key_type: Any = None,
    type: Any = None,
    broker: str = "http://localhost:8080",
    etcd: str = "http://localhost:2379",
    file_root: str | os.PathLike[str] | None = None,
    direct_reads: bool = True,
    broker_security: Security | Callable[[], Security] | None = None,
    etcd_security: Security | Callable[[], Security] | None = None,
    factory: Callable[[], Application[Any, Any]] | None = None,
) -> DataFrame:
    """An application's committed state, from its recovery logs, with a task for each shard.

    It is a `State`, a `family` of a RocksDB store, or a `table` of a SQLite store. Without any of
    these it is the only State, else the default family or the only table. The first two have the
    columns `key` and `value`, and all have `_shard`. A family's values are JSON, unless you give
    their `type`. Each action reads the logs again. The other arguments are those of `backfill`.
    """
    from gazette.spark.state.source import Request, read

    config = _config(broker, etcd, file_root, direct_reads, broker_security, etcd_security)
    request = Request(state, family, table, prefix, key_type, type)
    return read(spark, application, request, config, factory)


def _config(
    broker: str,
    etcd: str,
    file_root: str | os.PathLike[str] | None,
    direct_reads: bool,
    *securities: Security | Callable[[], Security] | None,
) -> Callable[[], BackfillConfig]:
    from gazette.consumer.backfill.run import BackfillConfig
    from gazette.rpc.security import Security

    root = None if file_root is None else os.path.abspath(file_root)

    def config() -> BackfillConfig:
        built = [s() if callable(s) else s or Security() for s in securities]
        return BackfillConfig(broker, etcd, built[0], built[1], root, direct_reads)

    return config
