"""A job for test_executors.py: reads and writes on executors that are processes of their own."""

import json
import os
import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import gazette.spark

QUICK = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xshare:auto"

if __name__ == "__main__":
    options = json.loads(sys.argv[1])
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": QUICK,
        "spark.executor.extraJavaOptions": QUICK,
        "spark.executor.memory": "512m",
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "200s",
        "spark.cores.max": 2,
        "spark.eventLog.enabled": True,
        "spark.eventLog.compress": False,
        "spark.eventLog.dir": os.getcwd(),
        "spark.sql.icu.caseMappings.enabled": False,
        "spark.ui.enabled": False,
    }
    builder = SparkSession.builder.master("local-cluster[2,1,512]").config(map=settings)
    with builder.getOrCreate() as spark:
        gazette.spark.register(spark)
        rows = spark.read.format("gazette").schema("n long").load(topic="input", tasks=2, **options)
        rows.explain(extended=True)
        doubled = rows.select((F.col("n") * 2).alias("n"))
        doubled.write.format("gazette").mode("append").save(topic="output", **options)
