"""How long the allocator takes to place journals, and how few it moves."""
