"""Runs the example on this machine, and kills a consumer on the way."""
