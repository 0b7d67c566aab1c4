"""From priced plans to an answer."""
