"""Appends of 1 MiB, one after another, and a read of them all."""
