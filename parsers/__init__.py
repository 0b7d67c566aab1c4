"""Bytes to a Trace: format detection, line clean-up and one module per format."""
