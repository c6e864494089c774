"""The Spark jobs. Call `gazette.spark.register(spark)` before those that name a broker."""

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from examples.word_count import app


def read_words(spark: SparkSession, path: str, ngram: int = 1) -> DataFrame:
    """A row for each word of the text files, or for each run of `ngram` words in one file."""
    lines = spark.read.text(path).select(
        "value",
        F.col("_metadata.file_path").alias("file"),
        F.col("_metadata.file_block_start").alias("block"),
        F.monotonically_increasing_id().alias("line"),
    )
    letters = F.regexp_extract_all("value", F.lit(r"\p{L}+"), 0)
    words = lines.select("file", "block", "line", F.posexplode(letters).alias("place", "word"))
    # Split first: lower-casing can turn one letter into a letter and a mark, as with İ.
    words = words.withColumn("word", F.lower("word"))
    if ngram == 1:
        return words.select("word")

    in_file = Window.partitionBy("file").orderBy("block", "line", "place")
    run = F.collect_list("word").over(in_file.rowsBetween(0, ngram - 1))
    runs = words.select(run.alias("run")).where(F.size("run") == ngram)
    return runs.select(F.array_join("run", " ").alias("word"))


def publish_words(words: DataFrame, broker: str, **options: str) -> None:
    """Consumers see none of the rows until every task has succeeded."""
    words.write.format("gazette").mode("append").save(
        broker=broker, topic=app.words.name, key="word", partitions=app.PARTITIONS, **options
    )


def read_counts(spark: SparkSession, broker: str) -> DataFrame:
    """Every count that the application has committed."""
    reader = spark.read.format("gazette").schema("word string, count long")
    return reader.load(broker=broker, topic=app.counts.name)


def compare(words: DataFrame, counts: DataFrame) -> DataFrame:
    """For each word: Spark's count, the application's, and whether its outputs were `exact`.

    A word that occurs n times must have been published with the counts 1 to n, once each. The
    final count alone would not show an output that was lost or doubled on the way.
    """
    expected = words.groupBy("word").agg(F.count("*").alias("expected"))
    repeats = counts.groupBy("word", "count").agg(F.count("*").alias("times"))
    published = repeats.groupBy("word").agg(
        F.min("count").alias("first"),
        F.max("count").alias("counted"),
        F.count("count").alias("distinct"),
        F.sum("times").alias("outputs"),
    )
    both = expected.join(published, "word", "full").fillna(0)
    exact = F.col("first") == 1
    for column in ("counted", "distinct", "outputs"):
        exact &= F.col(column) == F.col("expected")
    return both.select("word", "expected", "counted", "outputs", exact.alias("exact"))
