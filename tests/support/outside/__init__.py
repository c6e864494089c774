"""Other systems that the tests start on loopback: databases, stores, Spark and a browser."""
