"""Which hardware and layout to rent: candidates, pruning, cost, frontiers and history."""
