"""The workload of a log that times collectives but not compute."""
