"""Work that time sets off: durable timers, and the layers that windows, joins and expiry are.

Start with `scheduler.py`, which runs both. `layer.py` says what a layer must provide.
"""
