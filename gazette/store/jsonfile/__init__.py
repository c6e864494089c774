"""State in one JSON file."""
