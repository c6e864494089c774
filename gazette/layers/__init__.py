"""Windows, joins and expiry: plain layers on transactions and a store's tables."""
