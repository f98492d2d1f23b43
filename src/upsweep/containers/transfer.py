"""Making arrays, and copying between kinds of memory."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from upsweep.algorithms.transform import copy
from upsweep.call.bounded import Bounded
from upsweep.call.call import Call, Lazy, first_array
from upsweep.call.checks import (
    SCALARS,
    accepts,
    as_count,
    as_dtype,
    checked_layout,
    kind_of,
    layout_of,
    lost_gradient,
    parts_for,
    scalar_of,
)
from upsweep.call.operand import constant
from upsweep.containers.array import ON_GPU, Array, MemoryKind, array_of
from upsweep.containers.foreign import from_dlpack, wrap_buffer
from upsweep.containers.library import LIBRARIES
from upsweep.interop.exact import InexactError, exactly
from upsweep.interop.graph_breaks import breaks_graphs
from upsweep.interop.libraries import library_of
from upsweep.interop.lists import LISTS
from upsweep.interop.numpy import is_on_a_gpu
from upsweep.ir import layout
from upsweep.ir.buffer import HOST, LEGACY_STREAM
from upsweep.ir.dtypes import DType
from upsweep.memory import streams
from upsweep.memory.deferred_free import release_passed
from upsweep.memory.storage import StreamProducer
from upsweep.memory.stream_scope import StreamScope
from upsweep.memory.streams import Stream, StreamLike

_copy_of_any_library = breaks_graphs(copy)  # so that JAX's redispatch ends before we view it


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
    return allocated(shape, item_dtype(dtype), memory, place_of(memory, device), named)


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
    source = viewed(_records(x, wanted, "x") if wanted and wanted.names else x, "x")
    stays = device is None and memory in ON_GPU and source.memory in ON_GPU
    ordinal = source._buffer.device if stays else place_of(memory, device)
    if wanted and wanted != source.dtype:
        source = _converted(source, wanted, named, "x", _is_cast(source.dtype, wanted))
    if (source.memory, source._buffer.device) == (memory, ordinal):
        return source
    return moved(source, memory, ordinal, named)


def item_dtype(dtype: Any) -> DType:
    if isinstance(dtype, list) or getattr(dtype, "names", None):
        record: DType = np.dtype(dtype)
        checked_layout(record, "dtype")
        return record
    return as_dtype(dtype)


def place_of(memory: str, device: object) -> int:
    if not isinstance(memory, str) or memory not in LIBRARIES:
        raise ValueError(
            f'`memory` must be "host", "pinned", "device" or "managed", not {memory!r}'
        )
    if memory in ON_GPU:
        return streams.current_ordinal() if device is None else as_count(device, "device")
    if device is not None:
        raise ValueError(f"`device` names a GPU, but {memory} memory belongs to none")
    return HOST


def allocated(
    shape: tuple[int, ...], dtype: DType, memory: str, device: int, named: Stream | None = None
) -> Array:
    if math.prod(shape) * dtype.itemsize > sys.maxsize // 2:
        raise MemoryError(f"no memory can hold an array of shape {shape} and dtype {dtype}")
    release_passed()
    if device == HOST:
        buffer = LIBRARIES[memory].empty(shape, dtype, HOST)
    else:
        scope = StreamScope(LIBRARIES[memory], device, named)
        buffer = scope.empty(shape, dtype, device)
        scope.finish()
    array: Array = buffer.owner
    return array


@breaks_graphs
def viewed(x: object, name: str) -> Array:
    """An `Array` over the memory of any array."""
    if isinstance(x, Array):
        return x if type(x) is Array else array_of(x._buffer)
    if isinstance(x, Bounded):
        raise TypeError(f"`{name}` is a Bounded, which has padding: take its `trim()` or `data`")
    if isinstance(x, Lazy):
        return viewed(_copy_of_any_library(x), name)
    library = library_of(x)
    if getattr(library, "is_immutable", False):  # JAX exports its memory only through DLPack
        window = (
            from_dlpack(x, name, LEGACY_STREAM) if is_on_a_gpu(x) else viewed(np.asarray(x), name)
        )
        return array_of(window._buffer, readonly=True)
    buffer = library.describe(x, name)
    checked_layout(buffer.dtype, name)
    if buffer.tracked:
        raise lost_gradient(name)
    if buffer.storage:
        return viewed(buffer.owner, name)
    if buffer.device == HOST:
        readonly = isinstance(buffer.owner, np.ndarray) and not buffer.owner.flags.writeable
        return wrap_buffer(buffer, "host", None, readonly)
    producer = StreamProducer(lambda: library.stream(buffer.device))
    return wrap_buffer(buffer, "device", producer)


def moved(source: Array, memory: str, device: int, named: Stream | None = None) -> Array:
    """A contiguous copy."""
    target = allocated(source.shape, source.dtype, memory, device, named)
    copy_into(target, source, named)
    return target


def assign(target: Array, value: object, name: str = "value") -> None:
    """Store a number, or an array in any memory that broadcasts to the target."""
    if target._readonly:
        raise ValueError("the array is read-only")
    dtype = target.dtype
    if isinstance(value, SCALARS) or (dtype.names and isinstance(value, tuple)):
        _fill(target, _item_as(value, dtype, name))
        return
    source = of_dtype(value, dtype, name)
    try:
        source = source._viewed(lambda items: np.broadcast_to(items, target.shape))
    except ValueError:
        raise ValueError(
            f"`{name}` has shape {source.shape}, which does not broadcast to {target.shape}"
        ) from None
    copy_into(target, source)


def of_dtype(value: object, dtype: DType, name: str) -> Array:
    """The items of an array as another type of the same kind, or of a more general one."""
    source = viewed(_records(value, dtype, name) if dtype.names else value, name)
    if source.dtype == dtype:
        return source
    wanted, given = (checked_layout(each, name)[0] for each in (dtype, source.dtype))
    if source.size and not accepts(wanted, given, "same_kind"):
        raise TypeError(f"`{name}` has dtype {source.dtype}, which {dtype} cannot hold")
    return _converted(source, dtype, None, name)


def _item_as(value: object, dtype: DType, name: str) -> object:
    if not dtype.names:
        return scalar_of(value, dtype, name)
    if isinstance(value, np.void):
        value = tuple(value[field] for field in value.dtype.names or ())
    parts = value if isinstance(value, tuple) else (value,) * len(dtype.names)
    parts_for(parts, checked_layout(dtype, name)[0], name)
    return np.array(tuple(_item_as(x, dtype[i], name) for i, x in enumerate(parts)), dtype)[()]


def _records(value: object, dtype: DType, name: str) -> object:
    """In a list of records, a tuple is one item."""
    if isinstance(value, (tuple, *SCALARS)):
        return np.asarray(_item_as(value, dtype, name))
    if isinstance(value, LISTS):
        return np.array([_records(entry, dtype, name) for entry in value], dtype)
    return value


def _is_cast(source: DType, target: DType) -> bool:
    """Whether `dtype=` asks to drop something: a fraction, a unit, or the finer part of a time."""
    if source.kind == target.kind in "mM":
        return not np.can_cast(source, target)
    return not accepts(layout_of(target)[0], layout_of(source)[0], "same_kind")


def copy_into(target: Array, source: Array, named: Stream | None = None) -> None:
    """Both have one shape and dtype."""
    ours, theirs = target._buffer, source._buffer
    if not target.size:
        return
    if ours.device == theirs.device == HOST:
        np.asarray(target)[...] = np.asarray(source)
    elif HOST != ours.device != theirs.device != HOST:  # each GPU's work stays on its own streams
        copy_into(target, moved(source, "pinned", HOST), named)
    elif layout.is_contiguous(ours) and layout.is_contiguous(theirs):
        if layout.may_overlap(ours, theirs):
            source = moved(source, source.memory, theirs.device, named)
        _copy_bytes(target, source, named)
    elif ours.device == theirs.device:
        copy(source, out=target, stream=named)
    else:
        scattered = target if layout.is_contiguous(theirs) else source
        memory = "host" if scattered.device is None else "device"
        copy_into(target, moved(source, memory, scattered._buffer.device, named), named)


def _copy_bytes(target: Array, source: Array, named: Stream | None) -> None:
    ours, theirs = target._buffer, source._buffer
    device = theirs.device if ours.device == HOST else ours.device
    scope = StreamScope(LIBRARIES["device"], device, named)
    scope.use(ours.storage, writing=True)
    scope.use(theirs.storage, writing=False)
    wait = "host" in (target.memory, source.memory)
    if wait and not scope.gpu.memory.is_capturing(scope.handle):
        theirs.storage.wait_for_graphs()
    scope.gpu.memory.copy(scope.handle, ours.address, theirs.address, target.nbytes, wait)
    scope.finish()


def _converted(
    source: Array, dtype: DType, named: Stream | None, name: str, is_cast: bool = False
) -> Array:
    """Numbers may round to floats. Unless it `is_cast`, any other change is an error."""
    target = allocated(source.shape, dtype, source.memory, source._buffer.device, named)
    if not source.size:
        return target
    if source.device is None:
        values = np.asarray(source)
        try:
            is_free = is_cast or (not dtype.names and kind_of(dtype) in "fc")
            np.asarray(target)[...] = values if is_free else exactly(values, dtype)
        except InexactError as error:
            raise OverflowError(f"`{name}` does not fit: {error}") from None
    else:
        call = Call("asarray", source, stream=named)
        items = call.read(source, name)
        writer = call.write(target, "the array", items.item, "unsafe" if is_cast else "same_kind")
        call.transform(items.view, writer.view, call.length(items))
        call.finish(None)
    return target


def _fill(target: Array, scalar: object) -> None:
    if target.device is None:
        np.asarray(target)[...] = scalar
    else:
        call = Call("fill", target)
        value = constant(scalar, "value")
        writer = call.write(target, "the array", value.item)
        call.transform(value.view, writer.view, call.length(writer))
        call.finish(None)
