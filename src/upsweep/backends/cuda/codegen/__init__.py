"""Spells views and functions as C++."""
