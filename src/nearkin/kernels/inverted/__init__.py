"""Kernels that build and search inverted indexes."""
