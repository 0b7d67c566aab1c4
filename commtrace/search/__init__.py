"""Black-box optimisers, their benchmark and landscapes. Knows nothing of GPUs."""
