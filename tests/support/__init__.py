"""Real processes and shared fixtures for the tests."""
