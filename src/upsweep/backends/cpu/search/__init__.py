"""Searches in sorted sequences."""
