"""The part of etcd that we use, as one process on SQLite, for a single machine."""
