"""The keyed count on this code and on the first release."""
