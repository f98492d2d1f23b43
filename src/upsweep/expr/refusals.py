"""What a traced function cannot do, and what to write instead."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from types import FrameType
from typing import ParamSpec, TypeVar

import numpy as np

Given = ParamSpec("Given")
Result = TypeVar("Result")

raised: ContextVar[list[TypeError]] = ContextVar("raised")
"""The refusals of the trace in progress. It ends with the first, even if the function caught it."""

AS_INDEX = (
    "a traced value has no Python number yet, so it cannot be the count of a loop or the argument "
    "of int(): write `up.cast(v, np.int64)`, or loop a fixed number of times with `np.where`. It "
    "can index an array, a list or a tuple that is made outside the function"
)
AS_ARRAY = (
    "a traced value is a scalar that NumPy cannot put in an array or convert: write "
    "`up.cast(v, dtype)` for a conversion, a tuple for several values, and `table[v]` only for a "
    "table that the function captures"
)
AS_COMPLEX = (
    "a traced value has no Python number yet: write `a + 1j * b` instead of `complex(a, b)`, and "
    "NumPy's ufuncs instead of `cmath`"
)
AS_KEY = (
    "a traced value cannot be looked up in a dict or a set: write `table[v]` with a captured "
    "array, or `(v == 1) | (v == 2)`"
)
SIDE_EFFECT = (
    "a traced function cannot change an array or an object: return the value, and store it with "
    "`out=` or `up.scatter(target, indices, values)`"
)
WHOLE_ARRAY = (
    "a traced function works on one item, so a captured array must be indexed: write `table[i]`, "
    "or pass the array as another input"
)
AS_SEQUENCE = (
    "a traced value is one number, not a row, so it cannot be indexed or unpacked: pass the "
    "columns as a record, as in `(x[:, 0], x[:, 1])`"
)
RANDOM = (
    "the function draws a random number, but it is traced and not run for each item, so all items "
    "would get the same one: pass an array of random numbers as another input"
)
CAUGHT = "The function caught this error, so all items would take its handler."
CLOCK = (
    "the function reads a clock, but it is traced and not run for each item: read the clock "
    "outside the function, and capture the time"
)
ITERATOR = (
    "the function takes from an iterator, but it is traced and not run for each item, so all items "
    "would get the same value: pass the values as another input, or capture a list of them"
)
UNSTEADY = (
    "the function did something else when it was run again, but it is traced and not run for each "
    "item: take changing state outside it, and pass an array of random numbers as another input"
)
AS_TEXT = (
    "a traced value has no digits yet, so its text can only be printed: compute with the number, "
    "as in `v % 10`"
)
BY_LABEL = (
    "a traced value indexes by position, but this {kind} is indexed by label: capture its "
    "`to_numpy()`, and turn any labels into positions outside the function"
)
OF_JAX = (
    "a traced value is Upsweep's and not JAX's, so JAX's functions cannot take it: write NumPy's, "
    "as in `np.sin(v)` or `np.maximum(a, b)`"
)
PANDAS_TYPE_TEST = (
    "pandas cannot tell the type of a traced value: write `isinstance(v, np.floating)`, "
    "`isinstance(v, np.integer)` or `np.isscalar(v)`"
)
LEAKED = "a traced value was kept from an earlier call: return values instead of storing them"

_NUMPY_NAMES = {"pow": "power", "atan2": "arctan2", "fabs": "abs"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}


def refusal(message: str) -> TypeError:
    return noted(TypeError(message))


def noted(error: TypeError) -> TypeError:
    raised.get([]).append(error)
    return error


def may_refuse(function: Callable[Given, Result]) -> Callable[Given, Result]:
    """Notes any `TypeError` that leaves it, such as one from the rules for types."""

    @wraps(function)
    def noting(*given: Given.args, **options: Given.kwargs) -> Result:
        try:
            return function(*given, **options)
        except TypeError as error:
            noted(error)
            raise

    return noting


def as_float(caller: FrameType) -> str:
    """Names the `math` function, if the calling code mentions one that NumPy has too."""
    called = (
        name
        for name in caller.f_code.co_names
        if callable(getattr(math, name, None)) and hasattr(np, _NUMPY_NAMES.get(name, name))
    )
    name = next(called, "sin")
    return (
        f"a traced value has no Python number yet: write `np.{_NUMPY_NAMES.get(name, name)}(v)` "
        f"instead of `math.{name}(v)`, and `up.cast(v, np.float64)` instead of `float(v)`"
    )


def unknown_function(name: str) -> str:
    return (
        f"`{name}` cannot be used on a traced value: write it with operators, `if`, "
        "NumPy's ufuncs, `np.where` and `np.clip`"
    )
