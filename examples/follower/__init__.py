"""A second cluster that follows a topic of the first through its bucket."""
