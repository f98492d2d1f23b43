"""Spells arguments as text, which is the same on two ranks if they mean the same."""

import dis
import zlib
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch

import upsweep as up
from upsweep.distributed.parts import Part, dtype_name

_NUMBERS = (int, float, complex, np.generic)
_LONGEST = 60


def spelled_items(part: Part) -> str:
    if isinstance(part, tuple):
        return f"({', '.join(map(spelled_items, part))})"
    rows = f" in rows of shape {tuple(part.shape[1:])}" if part.ndim > 1 else ""
    return dtype_name(part.dtype) + rows


def spelled(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(spelled, value))})"
    if isinstance(value, type | np.dtype | torch.dtype | str):
        with suppress(TypeError):
            return dtype_name(value)
    if callable(value):
        name = str(getattr(value, "__name__", getattr(value, "name", type(value).__name__)))
        meaning = _meaning(value, ())
        return f"{name} (checksum {_checksum(meaning)})" if meaning else name
    if isinstance(value, up.views.View):
        value = up.copy(value)
    if hasattr(value, "tolist"):
        text = repr(value.tolist())
        return text if len(text) <= _LONGEST else f"an array (checksum {_checksum(text)})"
    return repr(value)


def _meaning(value: Any, callers: tuple[FunctionType, ...]) -> str:
    """A function's code, with the numbers and functions it captures. Arrays are not read."""
    if isinstance(value, _NUMBERS) or (isinstance(value, np.ndarray) and not value.ndim):
        return repr(value)
    if isinstance(value, partial):
        keywords = [value.keywords[name] for name in sorted(value.keywords)]
        return _meaning((value.func, *value.args, *keywords), callers)
    if isinstance(value, MethodType):
        return _meaning(value.__func__, callers)
    if isinstance(value, tuple):
        return repr([_meaning(field, callers) for field in value])
    if not isinstance(value, FunctionType) or value in callers:
        return ""
    if callers and value.__globals__ is not callers[0].__globals__:
        return value.__name__  # another module's private state may differ between processes
    text, names = _listing(value.__code__)
    captured = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    captured += map(value.__globals__.get, names)
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            captured.append(cell.cell_contents)
    return text + _meaning(tuple(captured), (*callers, value))


@lru_cache(maxsize=1024)
def _listing(code: CodeType) -> tuple[str, tuple[str, ...]]:
    """The instructions, free of addresses and line numbers, and the globals that they read."""
    lines = []
    names: list[str] = []
    for step in dis.get_instructions(code):
        argument = step.argval
        if isinstance(argument, CodeType):
            argument, inner = _listing(argument)
            names += inner
        elif isinstance(argument, frozenset):  # its order differs between processes
            argument = sorted(map(repr, argument))
        elif step.opname == "LOAD_GLOBAL":
            names.append(argument)
        lines.append(f"{step.opname} {argument!r}")
    return _checksum("\n".join(lines)), tuple(names)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
