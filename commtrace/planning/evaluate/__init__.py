"""Timing the candidates that are left."""
