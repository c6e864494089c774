"""How soon, and how fast, the changes of a PostgreSQL table reach a reader."""
