"""The search algorithms, behind one interface. No backend imports another."""
