"""Launches the sort kernels."""
