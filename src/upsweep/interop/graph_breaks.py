"""Keeps `torch.compile` out of our functions, without importing PyTorch.

It would trace into them, swap NumPy for its own and try to compile the users' operators. The same
wrapper lets an adapter take a whole call over, at no cost to the calls that need no such thing,
and gives the thread IEEE arithmetic.
"""

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from types import FunctionType
from typing import Any, cast

from upsweep.interop.float_mode import TINY, Parameters, Result, unflushed


class Redispatch(BaseException):
    """Raised by an adapter before anything is written, to take the call over.

    The wrapper then returns `run(function, args, kwargs)`. This is not an `Exception`, so that
    nothing on the way catches it as an error.
    """

    def __init__(self, run: Callable[..., Any]) -> None:
        self.run = run


def breaks_graphs(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    disabled: Callable[Parameters, Result] | None = None

    @wraps(function)
    def call(*given: Parameters.args, **options: Parameters.kwargs) -> Result:
        nonlocal disabled
        if not TINY + TINY:
            return unflushed(call, *given, **options)
        try:
            if "torch._dynamo" not in sys.modules:
                return function(*given, **options)
            if disabled is None:
                disabled = sys.modules["torch"].compiler.disable(function)
                # All functions share this code, which would be compiled anew for each.
                sys.modules["torch._dynamo"].eval_frame.skip_code(cast(FunctionType, call).__code__)
            return disabled(*given, **options)
        except Redispatch as redispatch:
            run = redispatch.run
        result: Result = run(function, given, options)
        return result

    vars(call)["_torchdynamo_disable"] = True  # what `disable` sets, so that it is not inlined
    return call


def break_graphs_at(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Wrap the functions among some names of a module."""
    for name in names:
        if type(namespace[name]) is FunctionType:
            namespace[name] = breaks_graphs(namespace[name])
