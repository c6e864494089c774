"""`read_state`: what to read, and the data source that has a task for each shard."""

import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.types import StructType

from gazette.consumer.backfill.run import BackfillConfig
from gazette.consumer.loading import load_application
from gazette.consumer.runtime import scratch_directory
from gazette.consumer.setup.wiring import AnyApplication
from gazette.consumer.timers.layer import Layer, layers_of
from gazette.errors import GazetteError, InvalidInput
from gazette.layers.state import State
from gazette.message.keys import AnyKey
from gazette.rpc.loops import run
from gazette.spark.backfilling import locate
from gazette.spark.sessions import use_driver_python
from gazette.spark.state.copies import Cluster, Share, opened
from gazette.spark.state.keys import Keys
from gazette.spark.state.tables import Rows, Survey
from gazette.spark.versions import spark_schema
from gazette.spark.worker_errors import pack_error, unpack_error
from gazette.store.rocksdb.keys import visible_ranges


@dataclass(frozen=True)
class Request:
    state: Layer | str | None
    family: str | None
    table: str | None
    prefix: AnyKey | None
    key_type: Any
    value_type: Any


@dataclass(frozen=True)
class Job(DataSourceReader):
    """What Spark ships to each task. The application goes by name, as to a backfill."""

    reference: str
    import_root: str
    config: Callable[[], BackfillConfig]
    factory: Callable[[], AnyApplication] | None
    shares: list[Share]
    what: Keys | Rows | Survey

    def application(self) -> AnyApplication:
        if self.import_root not in sys.path:
            sys.path.append(self.import_root)
        loaded = load_application(self.reference)
        return (self.factory or loaded.factory or loaded.application)()

    def partitions(self) -> list[InputPartition]:
        return list(map(InputPartition, self.shares))

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        share: Share = partition.value
        place = share.keys.shard_id(share.root)
        try:
            application = self.application()
            with scratch_directory(None) as scratch:
                for shard in run(Cluster(application.name, self.config()).copy(share, scratch)):
                    place = shard.id
                    if any(shard.directory.iterdir()):  # Or it has yet to commit.
                        with opened(application, shard) as (store, division):
                            for batch in self.what.batches(store, division):
                                yield batch.append_column("_shard", pa.repeat(place, len(batch)))
        except GazetteError as error:
            raise pack_error(error, f"shard {place}") from None


def read(
    spark: SparkSession,
    application: type[AnyApplication] | str,
    request: Request,
    config: Callable[[], BackfillConfig],
    factory: Callable[[], AnyApplication] | None,
) -> DataFrame:
    if sum(each is not None for each in (request.state, request.family, request.table)) > 1:
        raise InvalidInput("give at most one of state, family and table")
    visible_ranges(request.prefix, None, None)  # Refuses a number.
    job = Job(*locate(application), config, factory, [], Survey(request.table))
    made = job.application()
    state = _state_of(made, request)
    # A thread for the loop, as the caller's may have one already: a notebook's does.
    with ThreadPoolExecutor(1) as pool, scratch_directory(None) as scratch:
        listing = Cluster(made.name, config()).shares(scratch)
        job = replace(job, shares=pool.submit(run, listing).result())
    use_driver_python(spark)
    prefix, key_type, value_type = request.prefix, request.key_type, request.value_type
    if state is not None:
        return _frame(spark, replace(job, what=Keys(state, "", prefix, key_type, state._type)))
    keys = Keys(None, request.family or "default", prefix, key_type, value_type)
    is_of_keys = any(each is not None for each in (request.family, prefix, key_type, value_type))
    if is_of_keys and request.table is not None:
        raise InvalidInput("prefix, key_type and type are for keys; filter a table with where()")
    return _frame(spark, replace(job, what=keys if is_of_keys else _surveyed(spark, job, keys)))


def _state_of(application: AnyApplication, request: Request) -> State[Any] | None:
    if request.family is not None or request.table is not None:
        return None
    title = type(application).__name__
    layers = {layer.name: layer for layer in layers_of(application)}
    states = {name: layer for name, layer in layers.items() if isinstance(layer, State)}
    name = request.state.name if isinstance(request.state, Layer) else request.state
    if name is None and not states:
        return None
    if name is None and len(states) == 1:
        [name] = states
    if name not in states:
        asked = f"{layers[name]!r} cannot be read" if name in layers else "name one with state="
        raise InvalidInput(f"{asked}; the States of {title} are: {', '.join(states) or 'none'}")
    if request.value_type is not None:
        raise InvalidInput(
            f"{states[name]!r} has its own type; for the store's keys, give family='default'"
        )
    return states[name]


def _surveyed(spark: SparkSession, job: Job, keys: Keys) -> Keys | Rows:
    """Only its files say which store an application has."""
    survey = job.what
    assert isinstance(survey, Survey)

    def found_in(shares: list[Share]) -> list[Any]:
        try:
            return _frame(spark, replace(job, shares=shares)).collect() if shares else []
        except Exception as error:
            raise unpack_error(error) or error from None

    found = found_in(job.shares[:1])
    kinds = {row.kind for row in found if row.table is None}
    if kinds == {"SQLiteStore"}:
        return survey.conclude(job.reference, found + found_in(job.shares[1:]))
    if kinds == {"RocksDBStore"} and survey.table is None:
        return keys
    raise InvalidInput(
        f"{job.reference} has a {min(kinds)}; read_state reads a State, the keys of a RocksDBStore "
        "and the tables of a SQLiteStore"
    )


def _frame(spark: SparkSession, job: Job) -> DataFrame:
    name = f"gazette_state_{uuid.uuid4().hex}"
    columns = spark_schema(job.what.columns().append(pa.field("_shard", pa.string())))

    class Source(DataSource):
        @classmethod
        def name(cls) -> str:
            return name

        def reader(self, schema: StructType) -> Job:
            return job

    spark.dataSource.register(Source)
    return spark.read.format(name).schema(columns).load()
