"""What operators see and change: the Shard service that gazctl calls, and the status page.

Start with `service.py`.
"""
