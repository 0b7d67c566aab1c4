"""A training run worked out from its facts.

`build` makes a Job of the facts, and `program` the step program of a Job. Parameters, FLOPs and traffic (`totals`),
memory and the replayed graph are all folds over that one program.
"""
