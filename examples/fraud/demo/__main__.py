"""The command behind `make fraud`."""

import argparse
import asyncio
import os
import sys
from typing import NoReturn

from examples.local import iceberg, jars, kafka
from examples.local.workspace import Workspace
from gazette.errors import NotFound
from scripts import sparks

SPARK = "4.1"  # Iceberg has no runtime for a later one.


def main() -> NoReturn:
    parser = argparse.ArgumentParser(
        prog="python -m examples.fraud.demo",
        description="Screen payments exactly once, through a kill and a split.",
    )
    parser.add_argument(
        "--miscount", action="store_true", help="send one payment twice, to see the check fail"
    )
    arguments = parser.parse_args()

    workspace = Workspace("fraud")
    try:
        iceberg_jars = install(workspace)
        workspace.divert_output()
        asyncio.run(run(workspace, iceberg_jars, arguments.miscount))
    except Exception as error:
        workspace.fail(error)


def install(workspace: Workspace) -> str:
    """Returns Iceberg's class path."""
    if not jars.can_run_jars():
        raise NotFound("Kafka and Iceberg need java and Maven's mvn on PATH")
    workspace.say(f"Kafka, Iceberg and Spark {SPARK} are fetched into .tools on first use.")
    kafka.class_path()
    pyspark = str(sparks.install(str(sparks.RELEASES[SPARK])))
    sys.path.insert(0, pyspark)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [pyspark, os.getenv("PYTHONPATH")]))
    return iceberg.class_path(SPARK)


async def run(workspace: Workspace, iceberg_jars: str, miscount: bool) -> NoReturn:
    import aiohttp

    from examples.fraud.demo.systems import Systems

    try:
        async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as tasks:
            systems = Systems(workspace, http)
            tasks.create_task(systems.watch())
            # Imported late: it needs the Spark just installed, and the systems' addresses.
            from examples.fraud.demo.story import Story

            workspace.exit(await Story(systems, iceberg_jars).tell(miscount))
    except Exception as error:
        workspace.fail(error)  # From here, as asyncio.run would first wait for Spark's thread.


if __name__ == "__main__":
    main()
