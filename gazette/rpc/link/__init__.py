"""Links: gRPC's calls between our own processes, on a plain connection, for a tenth of the CPU."""
