"""`gazette backfill`: an application's history, on Spark."""

from __future__ import annotations

import importlib.util
import signal
from typing import TYPE_CHECKING

import click

from gazette.cli.common import flag, log_options
from gazette.cli.security_flags import client_security, etcd_security
from gazette.errors import InvalidInput

if TYPE_CHECKING:
    from gazette.rpc.security import Security

_EXAMPLES = """\b
Examples:
  gazette backfill app:Totals --broker.file-root .gazette/fragments
  gazette backfill app:Totals --spark.master spark://master:7077 \\
      --broker.address http://brokers:8080 --etcd.address http://etcd:2379
"""


@click.command(epilog=_EXAMPLES)
@click.argument("application", metavar="MODULE:CLASS")
@flag("--broker.address", default="http://localhost:8080", help="Any broker of the cluster.")
@flag(
    "--broker.file-root",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="The brokers' folder for file:/// stores, to read fragments straight from it.",
)
@flag(
    "--broker.direct-reads",
    type=bool,
    default=True,
    help="Read fragments from their store. If false, they come through the brokers.",
)
@flag("--etcd.address", default="http://localhost:2379", help="etcd; commas between several.")
@flag("--spark.master", help="By default spark-submit's, or else this machine's cores.")
@client_security("broker")
@etcd_security
@log_options
def backfill(
    application: str,
    broker_address: str,
    broker_file_root: str | None,
    broker_direct_reads: bool,
    etcd_address: str,
    spark_master: str | None,
    broker_security: Security,
    etcd_security: Security,
) -> None:
    """Run an application over its sources' history on Spark. Its consumers must be stopped.

    Afterwards, `gazette run` carries on from where this ended.
    """
    if importlib.util.find_spec("pyspark") is None:
        raise InvalidInput("a backfill needs pyspark, which is not installed; pip install pyspark")

    import gazette.spark
    from gazette.consumer.backfill.run import BackfillConfig, check_ready
    from gazette.consumer.loading import load_application
    from gazette.rpc.loops import run

    loaded = load_application(application).application
    # Before Spark, which takes seconds to start.
    config = BackfillConfig(broker_address, etcd_address, broker_security, etcd_security)
    run(check_ready(loaded, config))

    from gazette.spark.sessions import local_or_submitted_spark

    with local_or_submitted_spark(f"Backfill {loaded.name}", spark_master) as spark:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        gazette.spark.backfill(
            spark,
            application,
            broker=broker_address,
            etcd=etcd_address,
            file_root=broker_file_root,
            direct_reads=broker_direct_reads,
            broker_security=broker_security,
            etcd_security=etcd_security,
        )
    click.echo(f"Backfilled {loaded.name}. To carry on: gazette run {application}")
