"""Emits views, functions and loops as LLVM code."""
