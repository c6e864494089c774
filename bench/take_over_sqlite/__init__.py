"""As `take_over`, for a shard in SQLite."""
