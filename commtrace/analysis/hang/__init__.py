"""A job that stopped in a collective: where its groups are stuck, and the ranks at the root of that."""
