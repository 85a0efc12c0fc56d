"""Parsing and encoding of user input as flat arrays of records."""
