"""Locating and opening files: local paths, object store URIs and streams."""
