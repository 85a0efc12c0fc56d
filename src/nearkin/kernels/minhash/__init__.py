"""Kernels that hash and sketch sets."""
