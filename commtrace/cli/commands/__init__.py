"""One module per command, named after it. None imports polars or Numba until it runs."""
