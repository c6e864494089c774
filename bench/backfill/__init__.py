"""A backfill on Spark, beside one live worker that catches up on the same history."""
