"""How a journal resumes after all its replicas have stopped. See docs/contributing/epochs.md."""
