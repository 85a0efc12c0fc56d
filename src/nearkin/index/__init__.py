"""Indexes that answer queries."""
