"""The gazette and gazctl commands."""
