"""Where a job runs: in this process, against a stored index, or on Spark."""
