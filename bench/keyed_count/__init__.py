"""A count for each key, with durable state, on one worker."""
