"""The result: the commonest words, and the verdict of the comparison."""

from collections.abc import Callable, Iterable

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

SHOWN = 20


def commonest(compared: DataFrame) -> list[tuple[str, int]]:
    rows = compared.orderBy(F.desc("counted"), "word").take(SHOWN)
    return [(row.word, row.counted) for row in rows]


def table(counts: Iterable[tuple[str, int]]) -> str:
    shown = sorted(counts, key=lambda pair: (-pair[1], pair[0]))[:SHOWN]
    width = max((len(word) for word, _ in shown), default=0)
    return "\n".join(f"  {word:<{width}} {count:>8}" for word, count in shown)


def verdict(compared: DataFrame, say: Callable[[str], None]) -> int:
    """Say whether every count matched, and return the exit status."""
    total, wrong = compared.agg(F.count("*"), F.count_if(~F.col("exact"))).collect()[0]
    if not wrong:
        say(f"Every count matched Spark's own ({total} distinct), with no output lost or doubled.")
        return 0
    say(f"MISMATCH: {wrong} of {total} counts differ from Spark's own.")
    for row in compared.where("not exact").orderBy("word").take(SHOWN):
        say(
            f"  {row.word}: occurs {row.expected} times, "
            f"but was counted to {row.counted} in {row.outputs} outputs"
        )
    return 1
