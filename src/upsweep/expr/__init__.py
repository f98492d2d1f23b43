"""Traces Python functions into `Code`, and defines the built-in operators."""
