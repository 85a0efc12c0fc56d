"""The public job functions, their specs, and the executors that run them."""
