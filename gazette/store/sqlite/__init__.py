"""State in SQLite, captured as writes of pages."""
