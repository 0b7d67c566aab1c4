"""From paths to bytes, lines and records."""
