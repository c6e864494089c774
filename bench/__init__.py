"""Benchmarks. Each checks its results, and runs its peers on the same input."""
