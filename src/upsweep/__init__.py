"""Parallel primitives for Python arrays, on GPU and CPU."""
