"""How long writes pause when one of two zones is lost."""
