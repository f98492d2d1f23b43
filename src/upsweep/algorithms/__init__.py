"""The public functions: each checks its arguments and composes core operations."""
