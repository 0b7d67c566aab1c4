"""From a step time to dollars, days and energy."""
