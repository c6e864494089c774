"""How messages become bytes: JSON lines, CSV, and fixed frames of protobuf or Avro.

Start with `base.py`, which says what a framing provides, and `json_lines.py`, the default one.
"""
