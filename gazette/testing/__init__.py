"""Helpers for testing applications."""
