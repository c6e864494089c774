"""What the simulated servers run on: a clock, a network and disks. Start with `world.py`."""
