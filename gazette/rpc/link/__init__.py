"""Links: gRPC's calls between our own processes, on a plain connection, for a tenth of the CPU.

Start with `frames.py`, the format. `client.py` and `server.py` are the two ends, and both are built
on `connection.py`.
"""
