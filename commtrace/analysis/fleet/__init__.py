"""Many jobs at once: a row for each, and the hosts that are slow again and again."""
