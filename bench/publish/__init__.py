"""How fast one client publishes."""
