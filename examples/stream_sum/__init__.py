"""Checksums of interleaved streams, which any lost or repeated chunk would spoil."""
