"""Threads, the memory budget, spilling, checkpoints and progress."""
