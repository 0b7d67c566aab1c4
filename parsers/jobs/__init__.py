"""Which inputs are of one job."""
