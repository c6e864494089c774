"""A read-committed scan beside the native JSON reader of Spark, on the same files."""
