"""The candidates that a question asks about."""
