"""Finds a ufunc's recipe for the types that NumPy would compute it in."""

from collections.abc import Callable
from typing import TypeAlias

from upsweep.expr.builder import Parts, Scalar
from upsweep.expr.lowering import complexes, floats, integers, times
from upsweep.expr.lowering.casts import convert
from upsweep.ir.dtypes import BOOL, FLOAT32, FLOATS, HALVES, DType

Recipe: TypeAlias = Callable[..., Parts]

_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_LOGICAL: dict[str, Callable[..., Scalar]] = {
    "logical_and": lambda a, b: a & b,
    "logical_or": lambda a, b: a | b,
    "logical_xor": lambda a, b: a ^ b,
    "logical_not": lambda a: ~a,
}


def recipe_for(name: str, inputs: tuple[DType, ...], output: DType, place: int) -> Recipe | None:
    """What gives result number `place` from operands of the types `inputs`, if anything does."""
    if name in _LOGICAL:
        return lambda *values: (
            _LOGICAL[name](*(convert(*pair, BOOL)[0] for pair in zip(values, inputs, strict=True))),
        )
    if name in _MIRRORED:
        mirror = recipe_for(_MIRRORED[name], inputs[::-1], output, place)
        return mirror and (lambda a, b: mirror(b, a))
    if name == "not_equal":
        equal = recipe_for("equal", inputs, output, place)
        return equal and (lambda a, b: (~equal(a, b)[0],))

    kinds = "".join(dtype.kind for dtype in inputs)
    if "c" in kinds:
        return complexes.RECIPES.get(name)
    if "m" in kinds.lower():
        recipe = times.recipe(name, kinds)
    else:
        recipe = (floats if inputs[0] in FLOATS else integers).RECIPES.get(name)
    if recipe is None:
        return None

    def lower(*values: Parts) -> Parts:
        widens = name not in floats.OWN_WIDTH
        results = recipe(
            *(a.cast(FLOAT32) if widens and a.dtype in HALVES else a for (a,) in values)
        )
        result = results[place] if isinstance(results, tuple) else results
        return (result.cast(output) if output in HALVES else result,)

    return lower
