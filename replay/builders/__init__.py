"""Three ways to a Workload, one for each kind of evidence: facts, a profiler's timeline, and a log of timed calls."""
