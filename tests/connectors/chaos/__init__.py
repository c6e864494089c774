"""Kills and freezes connectors, our brokers and the outside system, under load.

`scenario.py` says what a connector's own module provides, and `campaign.py` draws the faults.
"""
