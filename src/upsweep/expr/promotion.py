"""The types that operations are done in. NumPy is asked, so its rules are never restated."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from upsweep.expr.items import fields_of
from upsweep.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType

Kind: TypeAlias = DType | type
"""A dtype, or one of Python's `int`, `float` and `complex`, which are weak."""


def loop_types(ufunc: np.ufunc, kinds: tuple[Kind, ...]) -> tuple[DType, ...]:
    """The types of a ufunc's inputs, then of its outputs."""
    known, half = _without_bfloat16(kinds)
    signature: Any = (*known, *[None] * ufunc.nout)
    try:
        resolved = ufunc.resolve_dtypes(signature)
    except TypeError as error:
        hint = "; for bools use ^, != or ~" if "boolean" in str(error) else ""
        raise TypeError(unsupported(ufunc, kinds) + hint) from None
    return tuple(half if dtype == FLOAT16 else dtype for dtype in resolved)


@cache
def common_type(kinds: tuple[Kind, ...]) -> DType:
    """The type that holds a value of any of these kinds."""
    known, half = _without_bfloat16(kinds)
    try:
        dtype = np.result_type(*(kind(0) if isinstance(kind, type) else kind for kind in known))
    except TypeError:
        raise TypeError(f"no type holds both {_listed(kinds)}: use up.cast") from None
    fields_of(dtype)
    return half if dtype == FLOAT16 else dtype


def unsupported(ufunc: np.ufunc, kinds: tuple[Kind, ...]) -> str:
    return f"{ufunc.__name__} is not supported for {_listed(kinds)}"


def _listed(kinds: tuple[Kind, ...]) -> str:
    return " and ".join(kind.__name__ if isinstance(kind, type) else str(kind) for kind in kinds)


def _without_bfloat16(kinds: tuple[Kind, ...]) -> tuple[list[Kind], DType]:
    """bfloat16 promotes as float16 does, and the two meet in float32."""
    strong = [kind for kind in kinds if not isinstance(kind, type)]
    if BFLOAT16 not in strong:
        return list(kinds), FLOAT16
    substitute = FLOAT32 if FLOAT16 in strong else FLOAT16
    return [substitute if kind == BFLOAT16 else kind for kind in kinds], BFLOAT16
