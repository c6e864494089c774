"""A Spark with the jars of Iceberg, Delta and S3A. `make sparks` runs these tests."""

import os
from pathlib import Path

import pyspark
import pytest

from examples.local import iceberg
from examples.local.jars import can_run_jars, class_path
from examples.local_spark import start_spark
from gazette.spark.versions import VERSION
from tests.support.outside.s3 import ACCESS_KEY, SECRET_KEY

SPARK = "{}.{}".format(*VERSION)
DELTA = "4.4.1"
HAS_FORMATS = SPARK in ("4.0", "4.1")  # Iceberg has no runtime for a later one.


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory, warehouse):
    if not os.environ.get("GAZETTE_SPARKS"):
        pytest.skip("it needs 700 MB of jars; run make sparks")
    assert can_run_jars(), "fetching the jars needs Maven's mvn on PATH"
    [client] = Path(pyspark.__file__).with_name("jars").glob("hadoop-client-api-*.jar")
    hadoop = client.stem.rpartition("-")[2]
    jars = [class_path(f"hadoop-aws-{hadoop}", f"org.apache.hadoop:hadoop-aws:{hadoop}")]
    s3 = {
        "endpoint": request.getfixturevalue("s3_server").endpoint,
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": ACCESS_KEY,
        "secret.key": SECRET_KEY,
    }
    settings = {f"spark.hadoop.fs.s3a.{name}": value for name, value in s3.items()}
    if HAS_FORMATS:
        delta = class_path(f"delta-{SPARK}-{DELTA}", f"io.delta:delta-spark_{SPARK}_2.13:{DELTA}")
        # Delta's other jars are copies of Spark's own.
        jars += [iceberg.class_path(SPARK), *Path(delta).parent.glob("delta-*.jar")]
        settings |= iceberg.settings(warehouse) | {
            "spark.sql.extensions": f"io.delta.sql.DeltaSparkSessionExtension,{iceberg.EXTENSION}",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.databricks.delta.snapshotPartitions": "1",
        }
    settings["spark.driver.extraClassPath"] = os.pathsep.join(map(str, jars))
    session = start_spark(tmp_path_factory.mktemp("spark"), "local[2,2]", settings)
    yield session
    session.stop()
