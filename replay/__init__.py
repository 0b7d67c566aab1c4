"""A Trace and a what-if to a Timeline: workload builders, cost models, the engine and its schedulers."""
