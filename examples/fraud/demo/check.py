"""Spark's own answer, from files of the inputs. It uses neither Gazette nor the applications."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from pyspark.sql import Row, SparkSession

from examples.fraud.scoring import BASE_RISKS, CENTS_FOR_A_POINT

PAYMENTS_FILE, MERCHANTS_FILE = "payments.jsonl", "merchants.jsonl"
SHOWN = 3

_BASE_RISK = "map({})[category]".format(", ".join(f"'{c}', {r}" for c, r in BASE_RISKS.items()))
_SCORED = f"""
    SELECT card, merchant, cents, at, {_BASE_RISK} + cents DIV {CENTS_FOR_A_POINT} AS risk
    FROM (
        SELECT card, merchant, cents, at, max_by(category, since) AS category
        FROM payments JOIN merchants USING (merchant)
        WHERE since <= number
        GROUP BY number, card, merchant, cents, at
    )"""
_ALERTS = """
    SELECT * FROM (
        SELECT card, at, count(*) OVER recent AS payments, sum(risk) OVER recent AS risk
        FROM scored
        WINDOW recent AS (PARTITION BY card ORDER BY at RANGE INTERVAL 10 MINUTES PRECEDING)
    ) WHERE risk >= 200"""
_TOTALS = """
    SELECT merchant, count(*) AS payments, sum(cents) AS cents, sum(risk) AS risk
    FROM scored GROUP BY merchant"""


def recompute(spark: SparkSession, folder: Path) -> dict[str, list[Row]]:
    payment = "number long, card string, merchant long, cents long, at timestamp"
    merchant = "merchant long, category string, since long"
    spark.read.json(str(folder / PAYMENTS_FILE), payment).createTempView("payments")
    spark.read.json(str(folder / MERCHANTS_FILE), merchant).createTempView("merchants")
    spark.sql(_SCORED).createTempView("scored")
    return {"alerts": spark.sql(_ALERTS).collect(), "totals": spark.sql(_TOTALS).collect()}


def verdict(
    expected: dict[str, list[Row]], found: dict[str, list[Row]], say: Callable[[str], None]
) -> int:
    """Say whether all matched, and return the exit status."""
    missing = unexpected = 0
    for name, rows in expected.items():
        missing += _show_surplus(f"Missing from the {name}", rows, found[name], say)
        unexpected += _show_surplus(f"Unexpected in the {name}", found[name], rows, say)
    if missing or unexpected:
        say(f"MISMATCH: {missing} of Spark's rows are missing, and {unexpected} others are there.")
        return 1
    counts = " and ".join(f"{len(rows)} {name}" for name, rows in expected.items())
    say(f"All matched: {counts} are exactly Spark's own.")
    return 0


def _show_surplus(
    title: str, rows: Sequence[Row], others: Sequence[Row], say: Callable[[str], None]
) -> int:
    surplus = Counter(rows) - Counter(others)  # A row that is there twice counts.
    for row in sorted(surplus)[:SHOWN]:
        say(f"  {title}: " + ", ".join(f"{name} {value}" for name, value in row.asDict().items()))
    return surplus.total()
