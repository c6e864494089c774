"""What dead letters, new keys and expiry cost the keyed count."""
