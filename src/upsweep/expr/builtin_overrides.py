"""Overrides of the built-ins that ask what a value is. They answer as for the real value."""

import numpy as np

from upsweep.expr.captured_arrays import Table
from upsweep.expr.values import Traced


def _example(value: object) -> object:
    if type(value) is Traced:
        return np.zeros((), value.dtype)[()]
    return value._array if type(value) is Table else value


def _isinstance(value: object, kinds: type | tuple[type, ...]) -> bool:
    return isinstance(_example(value), kinds)


def _hasattr(value: object, name: str) -> bool:
    return hasattr(_example(value), name)


class _ActsAsType(type):
    """`type` is a class as well as a function, so its override must be."""

    def __call__(cls, value: object, *rest: object, **options: object) -> object:
        return type(value, *rest, **options) if rest else _example(value).__class__

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, type)


class _Type(type, metaclass=_ActsAsType):
    pass


TYPE_TESTS: dict[str, object] = {"hasattr": _hasattr, "isinstance": _isinstance, "type": _Type}
