"""Compiles kernels, and runs them on a pool of threads."""
