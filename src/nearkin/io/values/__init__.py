"""Parsing and formatting the values of columns."""
