"""Real processes under faults, and a checker of what they did.

See docs/contributing/fault-testing.md.
"""
