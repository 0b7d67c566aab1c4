"""Joining the ranks of a job: their groups, roles and shared calls."""
