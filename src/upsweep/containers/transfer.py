"""The public functions that make an `Array` in some kind of memory."""

from collections.abc import Sequence

import numpy as np

from upsweep.algorithms.transform import copy
from upsweep.call.bounded import Bounded
from upsweep.call.call import Lazy, first_array
from upsweep.call.checks import accepts, as_count, layout_of
from upsweep.containers.array import (
    LIBRARIES,
    ON_GPU,
    Array,
    MemoryKind,
    allocated,
    converted,
    placed,
    viewed,
)
from upsweep.containers.items import as_records, item_dtype
from upsweep.interop.numpy import is_on_a_gpu
from upsweep.ir.buffer import HOST
from upsweep.ir.dtypes import DType
from upsweep.memory import streams
from upsweep.memory.streams import Stream, StreamLike


def empty(
    shape: int | Sequence[int],
    dtype: object,
    *,
    memory: MemoryKind = "host",
    device: int | None = None,
    stream: StreamLike | None = None,
) -> Array:
    """A new `Array` of undefined contents, in "host", "pinned", "device" or "managed" memory.

    `device` is a GPU's ordinal, by default that of the current one.

    >>> up.scan(np.array([3, 1, 4]), out=up.empty(3, np.int64))
    Array([3, 4, 8], dtype=int64, memory='host')
    """
    extents = shape if isinstance(shape, tuple | list) else (shape,)
    shape = tuple(as_count(extent, "shape") for extent in extents)
    named = None if stream is None else Stream(stream)
    return allocated(shape, item_dtype(dtype), memory, _ordinal_of(memory, device), named)


def asarray(
    x: object,
    *,
    memory: MemoryKind,
    dtype: object = None,
    device: int | None = None,
    stream: StreamLike | None = None,
) -> Array:
    """Any array or view as an `Array` in some memory. If it is there already, it is not copied.

    A copy from or to "host" memory waits for the stream. Any other is only queued.

    >>> up.asarray([[1, 2], [3, 4]], memory="host", dtype=np.float32)[1]
    Array([3., 4.], dtype=float32, memory='host')
    """
    named = None if stream is None else Stream(stream)
    wanted = None if dtype is None else item_dtype(dtype)
    if named and isinstance(x, Lazy) and not isinstance(x, Bounded) and is_on_a_gpu(first_array(x)):
        x = copy(x, stream=named)
    source = viewed(as_records(x, wanted, "x") if wanted and wanted.names else x, "x")
    stays = device is None and memory in ON_GPU and source.memory in ON_GPU
    ordinal = source._buffer.device if stays else _ordinal_of(memory, device)
    if wanted and wanted != source.dtype:
        source = converted(source, wanted, named, "x", _is_cast(source.dtype, wanted))
    return placed(source, memory, ordinal, named)


def _ordinal_of(memory: str, device: object) -> int:
    if not isinstance(memory, str) or memory not in LIBRARIES:
        raise ValueError(
            f'`memory` must be "host", "pinned", "device" or "managed", not {memory!r}'
        )
    if memory in ON_GPU:
        return streams.current_ordinal() if device is None else as_count(device, "device")
    if device is not None:
        raise ValueError(f"`device` names a GPU, but {memory} memory belongs to none")
    return HOST


def _is_cast(source: DType, target: DType) -> bool:
    """Whether `dtype=` asks to drop something: a fraction, a unit, or the finer part of a time."""
    if source.kind == target.kind in "mM":
        return not np.can_cast(source, target)
    return not accepts(layout_of(target)[0], layout_of(source)[0], "same_kind")
