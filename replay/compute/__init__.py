"""How long kernels and the host take on a GPU."""
