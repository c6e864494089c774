"""The RocksDB store, and the capture of its files into a recovery log."""
