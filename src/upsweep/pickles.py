"""Pickles name only public paths, so that files can move. Those of release 0.1 still load."""

import sys
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from upsweep.containers import array, transfer, vector
from upsweep.containers.array import MemoryKind


def use_public_paths(module: str) -> None:
    """Make each name of a module's `__all__` say that it lives there."""
    namespace = vars(sys.modules[module])
    for value in map(namespace.__getitem__, namespace["__all__"]):
        if isinstance(value, type):
            value.__module__ = module
        elif not isinstance(value, ModuleType):
            object.__setattr__(value, "__module__", module)  # the operators are frozen


def map_old_paths() -> None:
    """Every other path that release 0.1 wrote still holds its name."""
    for old, new in ("algorithms.bounded", ""), ("futures", ""), ("algorithms.lazy", ".views"):
        sys.modules[f"{__package__}.{old}"] = sys.modules[f"{__package__}{new}"]
    vars(array)["_restored"], vars(vector)["_restored"] = _array, _vector


def _array(items: NDArray[np.generic], memory: MemoryKind, device: int) -> array.Array:
    return transfer.asarray(items, memory=memory, device=None if device < 0 else device)


def _vector(items: NDArray[np.generic], memory: MemoryKind, device: int | None) -> vector.Vector:
    made = vector.Vector(items.dtype, memory=memory, device=device)
    made.extend(items)
    return made
