"""Kernels that read an index's segments and tables."""
