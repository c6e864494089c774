"""Loading a large file, beside publishing the same messages."""
