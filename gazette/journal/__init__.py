"""The byte-level client: appends, reads, lists and routing."""
