"""Vectors and binary codes: every measure is reduced to a Hamming search on sketches."""
