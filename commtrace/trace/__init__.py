"""The Trace: one run's facts and tables, whatever format they came from."""
