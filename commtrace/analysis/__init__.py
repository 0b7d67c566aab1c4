"""One module per question that a Trace can answer."""
