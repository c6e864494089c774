"""Sessions from a click stream, kept in SQLite."""
