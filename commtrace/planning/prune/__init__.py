"""Turning candidates down without a replay."""
