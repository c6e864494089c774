"""Channels, TLS, tokens, and the port that HTTP and gRPC share.

Start with `server.py` for the serving side, and `channels.py` for the calling side. `security.py`
holds a process's certificates and keys, and `link/` is our faster transport.
"""

import os

# gRPC's C core takes these from the environment alone, when it makes its first channel or server.
# Left alone, it writes to stderr on every fork and on each connection that a peer closes; we
# report failures ourselves, and never use gRPC in a forked child.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
# The system's resolver, so that a name means to gRPC what it means to every other program.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")
