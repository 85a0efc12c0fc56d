"""Writing outputs: staging, atomic publication, result tables and kept rows."""
