"""etcd access, the mirrored keyspace, and the embedded server."""
