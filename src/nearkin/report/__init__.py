"""The HTML report of a job's result."""
