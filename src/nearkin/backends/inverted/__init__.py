"""Exact search on an inverted index: containment, weighted Jaccard, TF-IDF and top-k of texts."""
