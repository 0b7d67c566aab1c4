"""GPUs, networks and prices, and the cluster made from them."""
