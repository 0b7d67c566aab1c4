"""Several formats' views of a job as one Trace."""
