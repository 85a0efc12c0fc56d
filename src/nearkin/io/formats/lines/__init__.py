"""Plain text files with one record per line."""
