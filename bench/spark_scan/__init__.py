"""A read-committed scan of the bucket beside the native JSON reader of Spark, on the same files."""
