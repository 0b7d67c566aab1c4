"""Which ranks are slow, and what that costs."""
