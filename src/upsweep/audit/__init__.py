"""Finds the C++ statics that shared libraries share by accident."""
