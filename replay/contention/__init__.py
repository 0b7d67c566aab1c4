"""Several jobs on one cluster: where they run, which links they share, and what that costs each."""
