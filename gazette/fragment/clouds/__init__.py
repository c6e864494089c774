"""The blob stores of Amazon, Google and Azure. Each loads its library on first use.

Start with `s3.py`. `base.py` has what the three share.
"""
