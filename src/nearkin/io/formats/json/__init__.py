"""JSON Lines files and JSON arrays."""
