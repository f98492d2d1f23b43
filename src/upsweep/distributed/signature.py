"""Describes a call's arguments as text, so that the ranks can compare them."""

import zlib
from contextlib import suppress

import numpy as np
import torch

import upsweep as up
from upsweep.distributed.parts import Part, dtype_name

_LONGEST = 60


def describe_items(part: Part) -> str:
    if isinstance(part, tuple):
        return f"({', '.join(map(describe_items, part))})"
    rows = f" in rows of shape {tuple(part.shape[1:])}" if part.ndim > 1 else ""
    return dtype_name(part.dtype) + rows


def describe(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, type | np.dtype | torch.dtype | str):
        with suppress(TypeError):
            return dtype_name(value)
    if callable(value):
        return str(getattr(value, "__name__", getattr(value, "name", type(value).__name__)))
    if isinstance(value, up.views.View):
        value = up.copy(value)
    if hasattr(value, "tolist"):
        text = repr(value.tolist())
        checksum = zlib.crc32(text.encode())
        return text if len(text) <= _LONGEST else f"an array (checksum {checksum:08x})"
    return repr(value)
