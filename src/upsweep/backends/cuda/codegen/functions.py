"""Renders `Code` as a C++ function object, to follow `scalar.cuh` in namespace `upsweep`."""

from functools import cache

from upsweep.ir import dtypes
from upsweep.ir.code import Code, Step
from upsweep.ir.dtypes import BFLOAT16, FLOAT32, FLOATS, HALVES, INTEGERS, DType
from upsweep.ir.operations import MATHS

TYPE_NAMES: dict[DType, str] = {
    dtypes.BOOL: "bool",
    BFLOAT16: "bf16",
    **{dtype: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in INTEGERS},
    **{dtype: f"f{8 * dtype.itemsize}" for dtype in FLOATS if dtype != BFLOAT16},
}

_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "shift_left": "<<"}
_INFIX = _WRAPPING | {
    "divide": "/",
    "remainder": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_right": ">>",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
}
_PATTERNS = {
    "fma": "::fmaf({0}, {1}, {2})",
    "parameter": "p{detail}",
    "slot": "from_slot<{type}>(slot{detail})",
    "literal": "from_slot<{type}>({bits:#x}ull)",
    "select": "{0} ? {1} : {2}",
    "bitcast": "bit_cast<{type}>({0})",
    "negative": "-{0}",
    "gcd": "greatest_common_divisor({0}, {1})",
    "load": "load_if<{type}>({0}, {1})",
    "check": "check_that({0}, {1}, {2}, {3}, {4})",
}


@cache
def render(code: Code, name: str) -> str:
    """An aggregate of the slots, whose call operator returns a `Record` of the results."""
    fields = ", ".join(TYPE_NAMES[dtype] for dtype in code.fields)
    parameters = (f"{TYPE_NAMES[dtype]} p{at}" for at, dtype in enumerate(code.parameters))
    return "\n".join(
        [
            f"struct {name} {{",
            *(f"  i64 slot{number};" for number in range(code.slot_count)),
            f"  UPSWEEP_FN Record<{fields}> operator()({', '.join(parameters)}) const {{",
            *(
                f"    [[maybe_unused]] const {TYPE_NAMES[step.dtype]} v{index}"
                f" = {_expression(step, code)};"
                for index, step in enumerate(code.steps)
            ),
            f"    return record({', '.join(f'v{result}' for result in code.results)});",
            "  }",
            "};\n",
        ]
    )


def _expression(step: Step, code: Code) -> str:
    operation, dtype, indices, detail = step
    operands = [f"v{index}" for index in indices]
    if operation in _WRAPPING and dtype in INTEGERS:
        # Signed overflow is undefined, and C++ makes narrow unsigned operands signed.
        wide = "u64" if dtype.itemsize == 8 else "u32"
        operands = [f"{wide}({operand})" for operand in operands]
    if operation in _INFIX:
        return f" {_INFIX[operation]} ".join(operands)
    if operation in MATHS:
        return f"::{operation}{'f' if dtype == FLOAT32 else ''}({', '.join(operands)})"
    if operation == "cast":
        return f"{_conversion(code.steps[indices[0]].dtype, dtype)}({operands[0]})"
    pattern = _PATTERNS[operation]
    return pattern.format(*operands, type=TYPE_NAMES[dtype], detail=detail, bits=detail % 2**64)


def _conversion(source: DType, target: DType) -> str:
    if source in HALVES or target in HALVES:
        return f"to_{TYPE_NAMES[target]}"
    if source in FLOATS and target in INTEGERS:
        return f"saturate<{TYPE_NAMES[target]}>"
    return f"static_cast<{TYPE_NAMES[target]}>"
