"""From the start of an append until a tailing reader has its bytes."""
