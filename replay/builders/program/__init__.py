"""The workload of a step program: for Megatron logs, run descriptions and new layouts."""
