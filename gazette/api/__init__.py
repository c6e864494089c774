"""The clients that publish, read and query."""
