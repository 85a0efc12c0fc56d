"""Kernels that every backend uses."""
