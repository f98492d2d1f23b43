"""Names for what the functions take and return, for use in annotations.

A function's result has the type of its first array: `up.sort(tensor)` is a tensor. For a list, a
record, a view or a `Bounded`, a type checker is told nothing about the result.
"""

from collections.abc import Callable
from collections.abc import Set as AbstractSet
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import DTypeLike as NumPyDTypeLike
from numpy.typing import NDArray

if TYPE_CHECKING:
    import jax
    import torch
    from typing_extensions import Buffer

    from upsweep.call.call import Lazy
    from upsweep.containers.array import Array
    from upsweep.memory.streams import StreamLike

# A checker takes the last of these that fits, and a library that is not installed fits anything.
ArrayT = TypeVar("ArrayT", Any, "jax.Array", "torch.Tensor", "Array", NDArray[Any])
"""The first sequence of a call, whose library the results belong to."""


class _HasArray(Protocol):
    def __array__(self) -> object: ...


class _HasDLPack(Protocol):
    def __dlpack_device__(self) -> object: ...


class _HasCudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> object: ...


class _HasArrowArray(Protocol):
    def __arrow_c_array__(self) -> object: ...


Scalar: TypeAlias = complex | np.generic | date | timedelta
"""A number or a time on the host."""

SequenceLike: TypeAlias = (
    "_HasArray | _HasDLPack | _HasCudaArray | _HasArrowArray | Buffer | Lazy | Scalar"
    " | list[Any] | range | AbstractSet[object] | tuple[SequenceLike, ...]"
)
"""An array, a column, a list, a view, a `Bounded`, a scalar, or a record of those."""

Out: TypeAlias = "SequenceLike | tuple[Out, ...] | None"
"""Where a result is written. None allocates."""

DTypeLike: TypeAlias = "NumPyDTypeLike | torch.dtype | tuple[DTypeLike, ...] | None"
"""A type of NumPy or PyTorch. For records it may be a tuple, with an entry for each field."""

Descending: TypeAlias = "bool | tuple[Descending, ...] | list[bool]"
"""One direction, or one for each field of a record."""

Operator: TypeAlias = "Callable[[Any, Any], object] | tuple[Operator, ...]"
"""An associative function of two items, or one for each field of a record."""

Comparison: TypeAlias = Callable[[Any, Any], object]
"""A test of two items, such as `less` or `equal`."""

Predicate: TypeAlias = Callable[[Any], object]
"""A test of one item."""

Key: TypeAlias = Callable[[Any], object]
"""What an item is ordered by."""

Condition: TypeAlias = "Predicate | SequenceLike"
"""A predicate, or a mask of bools or integers."""


class Options(TypedDict, total=False):
    """The keywords shared by the functions that take `size=`."""

    fill_value: "SequenceLike"
    out: "Out"
    like: "SequenceLike | None"
    stream: "StreamLike | None"


class IndexOptions(Options, total=False):
    """Those, and the type of the indices in the result."""

    dtype: "DTypeLike"
