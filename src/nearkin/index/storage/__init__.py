"""The on-disk form of an index."""
