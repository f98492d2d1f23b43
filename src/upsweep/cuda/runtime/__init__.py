"""Compiling, caching and launching: the only code that touches NVIDIA's libraries."""
