"""The read-only page at /debug/status."""
