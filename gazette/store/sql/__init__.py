"""State in a remote database."""
