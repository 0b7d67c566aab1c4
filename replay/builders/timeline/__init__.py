"""The workload of a profiler's kernels."""
