"""A PostgreSQL table as a lookup."""
