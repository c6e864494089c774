"""What `gazctl topics ddl` prints, run by Spark, and the manual's ways to hear of new files."""

import datetime
import shutil

import boto3
import duckdb
import pytest

import gazette.spark
from gazette.fragment.stores import Stores
from tests.docs.pages import blocks
from tests.support import ddl
from tests.support.outside.s3 import BUCKET, S3Server
from tests.support.waiting import wait_until


def samples():
    scope = {}
    for block in blocks("docs/sql-engines.md", "python"):
        exec(block.code, scope)
    return scope


@pytest.fixture
def database(spark, topic):
    name, zone = topic.name.replace("-", "_"), spark.conf.get("spark.sql.session.timeZone")
    spark.sql(f"create database {name}")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    yield name
    spark.conf.set("spark.sql.session.timeZone", zone)
    spark.sql(f"drop database {name} cascade")


def view_of(spark, topic, database, engine, *more):
    line = f"{topic.name} --engine {engine} --schema {database} --name sales"
    for statement in ddl.statements(topic.broker, line, *more):
        spark.sql(statement)
    return spark.table(f"{database}.sales").orderBy("select")


@pytest.mark.parametrize("framing", ["json", "csv"])
def test_spark_reads_the_messages_without_their_acks(spark, topic, database, framing):
    ddl.stored_sales(topic.broker, topic.name, framing)

    table = view_of(spark, topic, database, "spark").toArrow()

    assert table.column_names == ddl.COLUMNS
    assert [tuple(row.values())[1:] for row in table.to_pylist()] == ddl.ROWS


@pytest.mark.long
def test_a_file_that_spark_wrote_twice_counts_once_in_parquet(spark, topic, database, tmp_path):
    sales = gazette.Topic(topic.name, ddl.Sale, partitions=1)
    with gazette.Client(topic.broker) as client:
        client.publish(sales, [ddl.FULL, ddl.Sale("plain")])
    gazette.spark.sync_parquet(spark, sales, tmp_path / "t", broker=topic.broker)
    for file in list(tmp_path.rglob("part-*.parquet")):
        shutil.copy(file, file.with_name(f"part-again-{file.name}"))

    by_spark = view_of(spark, topic, database, "spark", "--parquet", tmp_path / "t").toArrow()
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        line = f"{topic.name} --engine duckdb --name sales --parquet"
        for statement in ddl.statements(topic.broker, line, tmp_path / "t"):
            db.execute(statement)
        by_duckdb = db.sql('from sales order by "select"').to_arrow_table()
        assert db.sql("from sales_files").shape[0] == 4

    assert by_duckdb.to_pylist() == by_spark.to_pylist()
    plain, full = by_spark.to_pylist()
    assert (plain[ddl.ODD], full[ddl.ODD]) == (ddl.Sale("").odd, "x")
    assert (plain["n"], full["at"], full["place"]) == (1, ddl.NOON, {"city": "Köln"})
    assert isinstance(full["published_on"], datetime.date)


def parse_with_hive(spark, statement):
    """Its lexer takes only capitals, and quoted names only if it has settings."""
    hive, antlr = spark._jvm.org.apache.hadoop.hive, spark._jvm.org.antlr.runtime
    settings = hive.conf.HiveConf()
    lexer = hive.ql.parse.HiveLexer(antlr.ANTLRStringStream(statement.upper()))
    lexer.setHiveConf(settings)
    parser = hive.ql.parse.HiveParser(antlr.CommonTokenStream(lexer))
    parser.setHiveConf(settings)
    parser.setTreeAdaptor(hive.ql.parse.ParseDriver.adaptor)
    parser.statement()
    assert parser.getNumberOfSyntaxErrors() == 0, statement


def test_hives_own_parser_takes_its_statements_and_spark_runs_its_view(
    spark, topic, database, root
):
    ddl.stored_sales(topic.broker, topic.name, "json")

    def given(engine, *more):
        line = f"{topic.name} --engine {engine} --schema {database} --name sales"
        return ddl.statements(topic.broker, line, *more)

    with pytest.raises(Exception, match=r"NoViableAlt|Mismatched"):
        parse_with_hive(spark, "CREATE EXTERNAL TABLE t (a) STORED")
    for more in ([], ["--parquet", "s3://bucket/t"]):
        for statement in [*given("hive", *more), *given("athena", *more)[:-1]]:
            parse_with_hive(spark, statement)

    spark.sql(given("spark")[0])
    spark.sql(given("hive")[-1])
    rows = spark.table(f"{database}.sales").orderBy("select").collect()
    assert [(*row[1:6], *row[7:]) for row in rows] == [(*r[:5], *r[6:]) for r in ddl.ROWS]


def test_sparks_file_stream_finds_each_new_fragment(spark, topic, root):
    topic.create()
    topic.append(b"first\n")
    ddl.store(topic.broker, topic.name)
    lines = samples()["raw_lines"](spark, root / topic.name)
    query = lines.writeStream.format("memory").queryName("raw_lines").start()
    try:
        wait_until(lambda: spark.table("raw_lines").count() == 1, "the first fragment")
        topic.append(b"second\n")
        ddl.store(topic.broker, topic.name)
        wait_until(lambda: spark.table("raw_lines").count() == 2, "the second fragment")
    finally:
        query.stop()

    assert sorted(row.value for row in spark.table("raw_lines").collect()) == ["first", "second"]


def test_the_bucket_tells_a_queue_of_each_new_fragment(monkeypatch, tmp_path):
    monkeypatch.setenv("S3_SERVER", "moto")  # SeaweedFS has no queues.
    with S3Server(tmp_path) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        sqs = boto3.Session().client("sqs", endpoint_url=server.endpoint)
        queue = sqs.create_queue(QueueName="new-files")["QueueUrl"]
        arn = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]
        samples()["notify"](server.client, BUCKET, "lake-0/clicks", arn["QueueArn"])
        store = Stores().get(server.store_url("lake"))
        for path in ("clicks-old/part-000/a.gz", "clicks/part-000/date=2030-01-31/b.gz"):
            store.put(path, [b"x"])

        assert next(samples()["new_files"](sqs, queue)) == f"lake-0/{path}"
