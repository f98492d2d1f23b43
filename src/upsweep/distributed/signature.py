"""Spells arguments as text, which is the same on two ranks if they mean the same."""

import zlib
from contextlib import suppress
from typing import Any

import numpy as np
import torch

import upsweep as up
from upsweep.distributed.parts import Part, dtype_name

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
        return str(getattr(value, "__name__", getattr(value, "name", type(value).__name__)))
    if isinstance(value, up.views.View):
        value = up.copy(value)
    if hasattr(value, "tolist"):
        text = repr(value.tolist())
        return text if len(text) <= _LONGEST else f"an array (checksum {_checksum(text)})"
    return repr(value)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
