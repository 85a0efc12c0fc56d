"""File formats: the interface, the registry, and a package for each format."""
