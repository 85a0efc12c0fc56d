"""The jobs on a cluster, as supersteps that exchange blocks of arrays."""
