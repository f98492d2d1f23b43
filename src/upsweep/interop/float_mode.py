"""Gives a call IEEE arithmetic, though its thread may flush subnormal floats to zero.

XLA's threads flush, and so does one that has called `torch.set_flush_denormal` or loaded a library
built with -ffast-math. That would reach the kernels, NumPy's sorts, the conversion of arguments,
LLVM's folding of constants, and for good any thread that the pool starts meanwhile.
"""

import struct
from collections.abc import Callable
from importlib import import_module
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

TINY: float = struct.unpack("<d", (1).to_bytes(8, "little"))[0]
"""`TINY + TINY` is zero on a thread that flushes. Made of bits, as the importing thread may."""


def unflushed(
    function: Callable[Parameters, Result], /, *given: Parameters.args, **options: Parameters.kwargs
) -> Result:
    if TINY + TINY:
        return function(*given, **options)
    with import_module("upsweep.backends.cpu.subnormals").kept():
        return function(*given, **options)
