"""Kernels that project, scan and score vectors and codes."""
