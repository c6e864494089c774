"""Wire messages, their validation, labels and spec YAML. No I/O."""
