"""The immutable rows of an index, as the backends build and search them."""
