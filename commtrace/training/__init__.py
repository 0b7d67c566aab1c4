"""A transformer run worked out from its facts: rank groups, traffic, FLOPs, memory and schedules."""
