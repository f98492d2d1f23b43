"""Streams, allocators and the arrays that need no framework."""
