"""Jaccard similarity of sets: MinHash tables, prefix filtering and parity sketches."""
