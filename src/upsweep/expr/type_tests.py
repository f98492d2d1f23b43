"""Twins of the built-ins that ask what a value is. They answer for what a stand-in stands for."""

from typing import Any

import numpy as np

from upsweep.expr.tables import Table
from upsweep.expr.values import Traced


def _example(value: Any) -> Any:
    if type(value) is Traced:
        return np.zeros((), value.dtype)[()]
    return value._array if type(value) is Table else value


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(_example(value), kinds)


def _hasattr(value: Any, name: str) -> bool:
    return hasattr(_example(value), name)


class _ActsAsType(type):
    """`type` is a class as well as a function, so its twin must be."""

    def __call__(cls, value: Any, *rest: Any, **options: Any) -> Any:
        return type(value, *rest, **options) if rest else _example(value).__class__

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)


class _Type(type, metaclass=_ActsAsType):
    pass


TYPE_TESTS: dict[str, Any] = {"hasattr": _hasattr, "isinstance": _isinstance, "type": _Type}
