"""Wire messages, their validation, labels and spec YAML. No I/O.

Start with `broker.proto` and `consumer.proto`, from which `make protos` generates the `_pb2` files.
`validation/` checks those messages, and `journal_yaml.py` and `shard_yaml.py` read specs.
"""
