"""A backfill as a Spark job, with a task for each shard."""

import asyncio
import contextlib
import gc
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pyspark import SparkContext
from pyspark.sql import SparkSession

from gazette.consumer.application import check_application
from gazette.consumer.backfill.claims import Tally
from gazette.consumer.backfill.run import (
    BackfillConfig,
    BackfillProgress,
    Run,
    ShardTask,
    backfill_shard,
    begin_backfill,
)
from gazette.consumer.loading import load_application
from gazette.consumer.setup.wiring import AnyApplication
from gazette.errors import InvalidInput, Unavailable
from gazette.rpc.loops import LoopThread, run
from gazette.spark.sessions import use_driver_python
from gazette.spark.worker_errors import pack_error, unpack_error

_PROGRESS_SECONDS = 2.0


@dataclass(frozen=True)
class Job:
    """What Spark ships to each task. The application goes by name, as to `gazette run`."""

    reference: str
    import_root: str
    config: Callable[[], BackfillConfig]
    factory: Callable[[], AnyApplication] | None

    def __call__(self, task: ShardTask) -> Tally:
        # On a cluster the folder may be absent, and the module comes with --py-files.
        if self.import_root not in sys.path:
            sys.path.append(self.import_root)
        try:
            application, factory = load_application(self.reference)
            with _tuned_interpreter():
                return run(
                    backfill_shard(application, self.config(), task, self.factory or factory)
                )
        except Exception as error:
            raise pack_error(error, f"shard {task.shard}") from None


def run_backfill(
    spark: SparkSession,
    application: type[AnyApplication] | str,
    config: Callable[[], BackfillConfig],
    factory: Callable[[], AnyApplication] | None,
    show: Callable[[BackfillProgress], object],
) -> BackfillProgress:
    context = getattr(spark, "sparkContext", None)
    if context is None:
        raise InvalidInput("a backfill needs a classic Spark session, not Spark Connect")
    if context.getConf().get("spark.speculation", "false").strip().lower() == "true":
        raise InvalidInput(
            "a backfill needs spark.speculation=false: each copy of a slow task would fence the "
            "one before it, until the job failed"
        )
    loaded = load_application(application)[0] if isinstance(application, str) else application
    check_application(loaded)
    job = Job(*locate(application), config, factory)
    use_driver_python(spark)
    tag = f"gazette-backfill-{uuid.uuid4()}"

    async def coordinate() -> BackfillProgress:
        async with begin_backfill(loaded, config()) as begun:
            tallies = asyncio.wrap_future(pool.submit(_run_tasks, context, tag, job, begun.tasks))
            try:
                await _follow(begun, tallies, show)
            finally:
                tallies.cancel()
            return begun.sum_up(tallies.result())

    # A thread for the loop, as the caller's may have one already: a notebook's does.
    with ThreadPoolExecutor(1) as pool, contextlib.closing(LoopThread()) as loop:
        try:
            result = loop.call(coordinate())
        finally:
            context.cancelJobsWithTag(tag)
    show(result)
    return result


async def _follow(
    begun: Run, job: asyncio.Future[list[Tally]], show: Callable[[BackfillProgress], object]
) -> None:
    while not job.done():
        await asyncio.wait([job], timeout=_PROGRESS_SECONDS)
        if job.done() and not job.exception():
            return
        # If a consumer is why the job failed, this says so plainly.
        with contextlib.suppress(Unavailable):
            progress = await begun.progress()
            if not job.done():
                show(progress)


def _run_tasks(context: SparkContext, tag: str, job: Job, tasks: list[ShardTask]) -> list[Tally]:
    if not tasks:
        return []
    context.addJobTag(tag)
    context.setJobDescription(f"Backfill {job.reference}")
    # The largest first, so that none of them begins when the other cores are about to idle.
    tasks = sorted(tasks, key=lambda task: -sum(task.heads.values()))
    try:
        return context.parallelize(tasks, len(tasks)).map(job).collect()
    except Exception as error:
        if cause := unpack_error(error):
            raise cause from None
        raise


def locate(application: type[AnyApplication] | str) -> tuple[str, str]:
    """Its `module:Class`, and the folder from which that imports."""
    if isinstance(application, str):
        return application, os.getcwd()
    module = sys.modules.get(application.__module__)
    spec = getattr(module, "__spec__", None)
    names = [name for name, value in vars(module or object).items() if value is application]
    if spec is None or spec.origin is None or not names:
        raise InvalidInput(
            f"executors must import {application.__name__}, so define it at the top level of a "
            "module, other than the script or notebook that starts the job"
        )
    depth = spec.name.count(".") + (spec.submodule_search_locations is not None)
    return f"{spec.name}:{names[0]}", str(Path(spec.origin).absolute().parents[depth])


@contextlib.contextmanager
def _tuned_interpreter() -> Iterator[None]:
    """As `gazette run` tunes it, but Spark reuses the process for other jobs."""
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(0.001)
    gc.freeze()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        gc.unfreeze()
        gc.set_threshold(*thresholds)
