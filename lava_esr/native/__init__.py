"""Vectors, buffers and threads for numba kernels."""
