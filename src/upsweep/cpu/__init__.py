"""The core operations as Numba kernels."""
