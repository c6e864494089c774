"""`gazette.State` beside a typed read and an assignment on the store."""
