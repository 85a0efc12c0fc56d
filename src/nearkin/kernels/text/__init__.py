"""Kernels that normalize, shingle and mask text."""
