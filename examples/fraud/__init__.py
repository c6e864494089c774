"""Screens card payments from Kafka for fraud, and keeps totals by merchant."""
