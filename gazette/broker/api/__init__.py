"""The broker's gRPC methods, HTTP routes and status page. They validate, and call the library.

Start with `grpc_api.py`.
"""
