"""Renders `Code` as Python source for the generated modules that Numba compiles and caches."""

import hashlib
from functools import cache
from importlib import resources

from upsweep.expr.code import Code


@cache
def render(code: Code, name: str) -> str:
    """Top-level source that defines `name(*slots, *parameters) -> tuple` for use in `njit` code.

    The function is always inlined. It takes and gives 16-bit floats as uint16 bits.
    """
    return "\n".join(
        [
            f"from upsweep.cpu.scalar import define  # {_emitter_digest()}",
            f"{name} = define(",
            f"    {[dtype.name for dtype in code.parameters]},",
            f"    {code.slot_count},",
            "    [",
            *(f"        {(step.operation, step.dtype.name, *step[2:])}," for step in code.steps),
            "    ],",
            f"    {code.results},",
            ")\n",
        ]
    )


@cache
def _emitter_digest() -> str:
    """Makes a cache that is keyed on the source notice a change in the emitter."""
    package = resources.files("upsweep.cpu")
    texts = (package.joinpath(name).read_bytes() for name in ("scalar.py", "scalar_halves.py"))
    return hashlib.sha256(b"".join(texts)).hexdigest()[:16]
