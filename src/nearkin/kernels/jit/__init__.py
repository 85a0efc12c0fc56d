"""The Numba decorators, the compile cache and the LLVM intrinsics."""
