"""How long a message takes to become a committed output."""
