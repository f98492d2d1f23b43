"""Finds Thrust algorithm calls and unwrapped CUB in source, without compiling it."""
