"""The clients that publish, read and query.

Start with `client.py`, or `async_client.py` for asyncio. Both are thin covers over `connection.py`.
"""
