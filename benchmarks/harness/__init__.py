"""Checks a row, times it, and keeps and shows what was found."""
