"""The machine types: the only ones a back end sees.

Complex numbers, dates and records are taken apart into these before they reach a kernel.
"""

from typing import TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

SIGNED = (INT8, INT16, INT32, INT64)
UNSIGNED = (UINT8, UINT16, UINT32, UINT64)
INTEGERS = SIGNED + UNSIGNED
HALVES = (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32, FLOAT64)
MACHINE_TYPES = (BOOL, *INTEGERS, *FLOATS)

FLOAT8S = tuple(
    np.dtype(getattr(ml_dtypes, f"float8_{layout}"))
    for layout in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
)
"""In the order of their DLPack codes. A back end sees them as bytes, so it only moves them."""

UNSIGNED_OF_SIZE = {dtype.itemsize: dtype for dtype in UNSIGNED}


def narrow_unsigned(count: int) -> DType:
    """A type for numbers below `count`, whose greatest value is none of them."""
    return UINT32 if count < 2**32 else UINT64
