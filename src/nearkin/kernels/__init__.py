"""The Numba kernels. They read and write arrays that the caller allocates."""
