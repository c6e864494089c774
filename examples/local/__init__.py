"""Other programs on this machine's loopback, for the demos, the tests and the benchmarks."""
