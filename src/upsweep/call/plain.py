"""A short cut for the commonest call: one contiguous 1-d array in, one new array out.

On a thousand items, handling the arguments in general costs more than the kernel does.
"""

from typing import Any

from upsweep.backends.resources import chosen
from upsweep.call.backends import open_backend
from upsweep.call.operand import Shape
from upsweep.interop.libraries import by_type
from upsweep.ir.access import DENSE, Length, View
from upsweep.ir.backend import Backend
from upsweep.ir.buffer import Buffer, Library
from upsweep.ir.dtypes import DType


class Plain:
    __slots__ = ("backend", "buffer", "length", "library", "view")

    def __init__(self, library: Library, buffer: Buffer, view: View) -> None:
        self.library, self.buffer, self.view = library, buffer, view
        self.length = Length(buffer.shape[0])
        self.backend: Backend = open_backend(library, buffer.device)

    def new(self, dtype: DType, shape: Shape) -> tuple[View, Any]:
        """The writer of a new array of a machine type, and the array."""
        made = self.library.empty(shape, dtype, self.buffer.device)
        return View(DENSE[dtype][not made.address & 15], (made.address,), (made,)), made.owner


def plain(
    x: object,
    axis: object,
    out: object,
    like: object,
    stream: object = None,
    name: str = "x",
    most_columns: int = 0,
) -> Plain | None:
    """None if the call needs more than the short cut gives, or is in error.

    With `most_columns`, `x` may also be contiguous rows, whose number is then the length.
    """
    library = by_type.get(type(x))
    if library is None or out is not None or like is not None or stream is not None:
        return None
    if type(axis) is not int or not -1 <= axis <= 0:
        return None
    buffer = library.describe(x, name)
    forms, size, address = DENSE.get(buffer.dtype), buffer.dtype.itemsize, buffer.address
    if buffer.strides != (size,) and not (axis == 0 and _has_narrow_rows(buffer, most_columns)):
        return None
    if not forms or address % size or buffer.tracked:
        return None
    if not buffer.shape[0] or buffer.storage or chosen.get() is not None:
        return None
    return Plain(library, buffer, View(forms[not address & 15], (address,), (buffer,)))


def _has_narrow_rows(buffer: Buffer, most_columns: int) -> bool:
    shape, size = buffer.shape, buffer.dtype.itemsize
    if len(shape) != 2 or not 1 < shape[1] <= most_columns:
        return False
    return buffer.strides == (shape[1] * size, size)
