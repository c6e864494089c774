"""Channels, TLS, tokens, and the port that HTTP and gRPC share."""
