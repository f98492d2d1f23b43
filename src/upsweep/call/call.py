"""One call of a public function: its device, its arguments' memory and its loose ends."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from upsweep.backends.resources import ResourceAllocator, chosen
from upsweep.call.checks import (
    SCALARS,
    accepts,
    checked_layout,
    checked_scalar,
    dtype_of,
    parts_for,
)
from upsweep.call.conversions import DOES_NOT_FIT, at_risk, exact_cast
from upsweep.call.operand import (
    DENSE,
    DeviceSize,
    Lazy,
    Operand,
    Shape,
    broadcast,
    everywhere,
    in_memory,
    record,
    stored,
)
from upsweep.call.overflows import LOST_ITEMS, Overflows
from upsweep.call.recording import Recorder
from upsweep.expr.items import ItemType, RecordType, bits_of, fields_of
from upsweep.expr.lambdas import fused
from upsweep.expr.templates import cast_function, check
from upsweep.interop.libraries import Library, by_type, is_array, library_of
from upsweep.interop.numpy import LIBRARY as NUMPY
from upsweep.ir import access, errors, forms, layout
from upsweep.ir.access import Length, View
from upsweep.ir.backend import Backend, open_backend
from upsweep.ir.buffer import HOST, RECORDED, Allocator, Buffer, row_major_strides
from upsweep.ir.dtypes import BOOL, INT64, DType
from upsweep.memory.deferred_free import release_all_passed
from upsweep.memory.stream_scope import StreamScope
from upsweep.memory.streams import Stream

Result = TypeVar("Result")

ONE = Length(1)

_DATA_ERRORS = (IndexError, OverflowError, ValueError)
_TAKE_DTYPE = ("argsort", "reduce", "reduce_by_key", "scan", "scan_by_key")


class Call:
    """Takes the sequences of a call in order, then `out` and `like`.

    The first array among them settles the library and the device. The arguments are not searched
    for it unless a device is needed before any array has been read.
    """

    _library: Library | None = None
    _device = HOST
    _backend: Any = None
    _allocator: Allocator
    _scope: StreamScope | None = None
    _first = ""  # the argument that settled the device
    _other_streams: tuple[int, ...] = ()
    _structured: tuple[tuple[RecordType, DType], ...] = ()
    _originals: list[tuple[Any, Any]] | None = None  # the bytes of each target, and a copy
    _overflows: Overflows | None = None

    fallible = False  # some function of this call checks the data
    tracked = ""  # an argument whose gradient a result would lose
    targets: tuple[Buffer, ...] = ()
    last_steps: tuple[Callable[[], None], ...] = ()
    _write_backs: tuple[Callable[[], None], ...] = ()
    lengths: tuple[tuple[Any, DeviceSize], ...] = ()  # of the Bounded arguments read so far

    def __init__(
        self, name: str, *sequences: Any, out: Any = None, like: Any = None, stream: Any = None
    ) -> None:
        self.name = name
        self.stream = None if stream is None else Stream(stream)
        self.inputs: list[Buffer] = []
        self._arguments = (*sequences, out, like)
        if like is not None:
            if isinstance(like, Recorder):
                self._library = self._allocator = like
                self._device, self._backend = RECORDED, like.recording
                return
            example = like if type(like) is np.ndarray else first_array(like)
            if not is_array(example) and not isinstance(example, list):
                raise TypeError(f"`like` must be an array, not {type(like).__name__}")
            self.settle()
            self._describe(example, "like")

    @property
    def library(self) -> Library:
        return self._library or self.settle()

    @property
    def backend(self) -> Backend:
        if self._library is None:
            self.settle()
        backend: Backend = self._backend
        return backend

    @property
    def device(self) -> int:
        if self._library is None:
            self.settle()
        return self._device

    @property
    def scope(self) -> StreamScope:
        """Of a call on a GPU."""
        self._scope = self._scope or StreamScope(self.library, self._device, None)
        return self._scope

    def settle(self, captured: Any = None) -> Library:
        """Take the library and the device from the first array, without reading it."""
        array = first_array((*self._arguments, captured))
        if array is None:
            self._open(NUMPY, None, "")
        else:
            name = "like" if array is self._arguments[-1] else ""
            library = library_of(array)
            self._open(library, library.describe(array, name or "the first array"), name)
        return self.library

    def _open(self, library: Library, first: Buffer | None, name: str) -> None:
        device, storage = (first.device, first.storage) if first else (HOST, None)
        if self.stream or storage:
            library = storage.library if storage else library
            if device != HOST:
                library = self._scope = StreamScope(library, device, self.stream)
            elif self.stream:
                raise ValueError(
                    "`stream` is a CUDA stream, but the call is on the CPU: "
                    "pass arrays on its GPU, or `like=` one"
                )
        self._library, self._device, self._first = library, device, name
        resource = chosen.get()
        self._allocator = library if resource is None else ResourceAllocator(resource, library)
        self._backend = open_backend(self._allocator, device)

    def _describe(self, array: Any, name: str, writing: bool = False) -> Buffer:
        library = by_type.get(type(array)) or library_of(array)
        buffer = library.describe_target(array, name) if writing else library.describe(array, name)
        if self._library is None:
            self._open(library, buffer, name)
        elif buffer.device != self._device:
            if isinstance(self._library, Recorder):
                return self._library.adopt(buffer, name, writing)
            first = f"`{self._first}`" if self._first else "the first array"
            raise ValueError(
                f"`{name}` is on {_device_name(buffer.device)}, but {first} is on "
                f"{_device_name(self._device)}: move them to one device"
            )
        if buffer.device <= HOST:  # or only recorded
            return buffer
        if buffer.storage:
            self.scope.use(buffer.storage, writing)
        elif self.stream:
            return self.scope.admit(library, array, buffer, name)
        elif library is not self._library:
            stream = library.stream(buffer.device)
            if stream != self._backend.stream and stream not in self._other_streams:
                self._other_streams += (stream,)
                self._backend.device.order(stream, self._backend.stream)
        return buffer

    def read(self, value: Any, name: str) -> Operand:
        """An array, record, view, `Bounded` or scalar."""
        if type(value) not in by_type:
            if isinstance(value, Lazy):
                return value._reader(self, name)
            if isinstance(value, tuple):
                if all(isinstance(part, SCALARS) for part in value):
                    raise TypeError(
                        f"`{name}` is a tuple, so a record of sequences, but it holds no sequence: "
                        "pass numbers in a list"
                    )
                return self.read_together(value, [f"{name}[{i}]" for i in range(len(value))])
            if isinstance(value, SCALARS):
                return constant(value, name)
        buffer = self._describe(value, name)
        self.inputs.append(buffer)
        if buffer.tracked:
            self.tracked = self.tracked or name
        return self._in_memory(buffer, name)

    def read_together(self, values: tuple[Any, ...], names: list[str]) -> Operand:
        """Sequences broadcast against each other, as one of records."""
        parts = list(map(self.read, values, names))
        shape = parts[0].shape
        if any(part.shape != shape for part in parts):
            shape = common_shape([part.shape for part in parts], names)
            parts = [broadcast(part, shape, name) for part, name in zip(parts, names, strict=True)]
        return record(parts, self.shortest(*parts))

    def write(self, value: Any, name: str, item: ItemType, casting: str = "no") -> Operand:
        """Something that items of this type are to be written to."""
        if isinstance(value, Lazy):
            return value._writer(self, name, item, casting)
        if isinstance(value, tuple):
            pairs = enumerate(zip(value, parts_for(value, item, name), strict=True))
            parts = [self.write(entry, f"{name}[{i}]", part, casting) for i, (entry, part) in pairs]
            if len(shapes := {part.shape for part in parts}) > 1:
                raise ValueError(f"the parts of `{name}` have different shapes: {sorted(shapes)}")
            return record(parts, self.shortest(*parts))
        if self._library is None:
            self.settle()
        buffer = self._describe(value, name, writing=True)
        if buffer.tracked:
            raise lost_gradient(name)
        if layout.repeats_itself(buffer):
            raise ValueError(f"`{name}` has items that share memory, so it cannot be written")
        if any(layout.overlap(buffer, old) for old in self.targets):
            raise ValueError(f"`{name}` is the same memory as another output")
        target = self._in_memory(buffer, name, writing=True)
        if not accepts(target.item, item, casting):
            hint = ": pass `dtype=` to change that" if self.name in _TAKE_DTYPE else ""
            raise TypeError(f"`{name}` has dtype {target.item}, but is to hold {item}{hint}")
        self.targets += (buffer,)
        self._keep(buffer)
        self._write_backs += (lambda: library_of(value).written(value),)
        if accepts(target.item, item, "no"):
            return target
        if casting == "unsafe":
            convert = cast_function(item, target.item)
        else:
            convert = exact_cast(self, item, target.item, DOES_NOT_FIT % name, rounding=True)
            if self._device == HOST and any(at_risk(item, target.item, True)):
                self.keep_originals()
        return Operand(access.mapped_output(convert, target.view), item, target.shape)

    @property
    def can_undo(self) -> bool:
        return self._originals is not None

    def keep_originals(self) -> None:
        """On the host: a writer may find an error half way, so be ready to undo the writes."""
        if self._originals is None:
            self._originals = []
            for buffer in self.targets:
                self._keep(buffer)

    def _keep(self, target: Buffer) -> None:
        if self._originals is not None and 0 not in target.shape:
            window = layout.as_host_bits(layout.as_bytes(target))
            self._originals.append((window, window.copy()))

    def _in_memory(self, buffer: Buffer, name: str, writing: bool = False) -> Operand:
        dtype, address = buffer.dtype, buffer.address
        dense = DENSE.get(dtype)
        size = dtype.itemsize
        if dense and (buffer.strides == (size,) or not buffer.shape) and not address % size:
            columns: tuple[Buffer, ...] = (buffer,)
            view = View(dense[not address & 15], (address,), columns)
            return Operand(view, dtype, buffer.shape, None, columns)
        item, fields = checked_layout(dtype, name)
        if isinstance(item, RecordType):
            self._structured += ((item, dtype if dtype.isnative else dtype.newbyteorder("=")),)
        columns = tuple(
            Buffer(
                address + offset, buffer.shape, buffer.strides, field, self._device, buffer.owner
            )
            for offset, field in fields
        )
        return in_memory(tuple(self._clean(column, writing) for column in columns), item)

    def _clean(self, column: Buffer, writing: bool) -> Buffer:
        """The column itself, or a stand-in for one that is misaligned or byte-swapped."""
        if layout.is_clean(column):
            return column
        clean = self.scratch(column.dtype.newbyteorder("="), column.shape)
        self._copy_bytes(column, clean)
        if writing:
            self._write_backs += (lambda: self._copy_bytes(clean, column),)
        return clean

    def _copy_bytes(self, source: Buffer, target: Buffer) -> None:
        if 0 in source.shape:
            return
        if self._device == HOST:
            layout.as_host_bits(target)[...] = layout.as_host_bits(source)
        else:
            source, target = layout.as_bytes(source), layout.as_bytes(target)
            length = Length(math.prod(source.shape))
            self.backend.transform(stored(source), stored(target), length)

    def new(self, item: ItemType, shape: Shape) -> tuple[Operand, Any]:
        """A new array of the caller's library, or a tuple of them for a record."""
        library = self._library or self.settle()
        if isinstance(item, RecordType):
            dtype = next((dtype for known, dtype in self._structured if known is item), None)
            if dtype is None and any(known.names == item.names for known, _ in self._structured):
                dtype = dtype_of(item)  # the fields of an input, with other types
            if dtype is None or not getattr(library, "has_records", False):
                parts, arrays = zip(*(self.new(part, shape) for part in item.parts), strict=True)
                sequence = record(list(parts), None)
                sequence.item = item
                return sequence, arrays
        else:
            dtype = item
        buffer = library.empty(shape, dtype, self._device)
        return self._in_memory(buffer, "the result", writing=True), buffer.owner

    def new_live(self, sources: tuple[Buffer, ...]) -> DeviceSize:
        """A length whose flag is to include any flags among `sources`."""
        library = self.library
        live = DeviceSize(
            library.empty((), INT64, self._device), library.empty((), BOOL, self._device)
        )
        if self._overflows:
            self._overflows.derive(live.overflowed, sources)
        return live

    def scratch(self, dtype: DType, shape: Shape = ()) -> Buffer:
        size = (math.prod(shape) or 1) * dtype.itemsize
        if self._library is None:
            self.settle()
        address, owner = self._allocator.scratch(size, self._device)
        strides = shape and row_major_strides(shape, dtype.itemsize)
        return Buffer(address, shape, strides, dtype, self._device, owner)

    def temporary(self, item: ItemType, shape: Shape, live: DeviceSize | None = None) -> Operand:
        return in_memory(tuple(self.scratch(field, shape) for field in fields_of(item)), item, live)

    def stash(self, x: Operand) -> Operand:
        """A copy in scratch memory."""
        copy = self.temporary(x.item, x.shape, x.live)
        self.transform(x.view, copy.view, self.length(x))
        return copy

    def transform(self, source: View, out: View, length: Length = ONE) -> None:
        if length.capacity:
            self.backend.transform(source, out, length)

    def length(self, x: Operand) -> Length:
        """How many items there are, over all axes."""
        size = math.prod(x.shape)
        if x.live is None or not size:
            return Length(size)
        if size == x.shape[0]:
            return Length(size, x.live.count)
        return Length(size, self.computed(fused(_product, x.rows, size // x.shape[0])))

    def computed(self, value: View) -> Buffer:
        """One int64, kept on the device."""
        buffer = self.scratch(INT64)
        self.transform(value, stored(buffer))
        return buffer

    def shortest(self, *sequences: Operand) -> DeviceSize | None:
        """The length that aligned sequences share."""
        shortest = None
        for x in sequences:
            if shortest is None:
                shortest = x.live
            elif x.live and x.live is not shortest:
                shortest = self.live_from(fused(_shorter, state_of(shortest), state_of(x.live)))
        return shortest

    def downstream(self, live: DeviceSize | None, source: Operand) -> DeviceSize | None:
        """A length that also reports an overflow of `source`, whose own length it ignores."""
        if live is None or source.live is None or source.live is live:
            return live
        return self.live_from(fused(_flagged, state_of(live), everywhere(source.live.overflowed)))

    def live_from(self, count_and_overflowed: View) -> DeviceSize:
        live = self.new_live(count_and_overflowed.buffers)
        self.transform(count_and_overflowed, storage_of(live))
        return live

    def watch(self, live: DeviceSize, name: str) -> None:
        """Make an overflow of this input an error in the data, unless a result carries it."""
        if self._device == HOST:
            if not layout.as_host_bits(live.overflowed):
                return
            self.keep_originals()  # only the call's end shows whether it is an error
        if self._overflows is None:
            self._overflows = Overflows()
            self.last_steps += (self._refuse_lost_items,)
        self._overflows.watch(live.overflowed, name)

    def hand_over(self, live: DeviceSize) -> None:
        """The caller gets this length, and with it the overflows that it includes."""
        if self._overflows:
            self._overflows.report(live.overflowed)

    def _refuse_lost_items(self) -> None:
        assert self._overflows
        for flag, name in self._overflows.unreported.values():
            fault = self.fault(OverflowError, LOST_ITEMS.format(name=name))
            self.verify(fused(_fitted, everywhere(flag), *fault))

    def capture(self, array: Any) -> tuple[ItemType, tuple[Buffer, ...]]:
        """An array that a user's function reads."""
        if self._library is None:
            self.settle(array)
        x = self.read(array, "captured array")
        if x.live:
            raise TypeError("a function cannot capture a Bounded: capture its `data` and `count`")
        return x.item, x.columns or self.stash(x).columns or ()

    def error_record(self) -> int:
        if not self.fallible and self.device == HOST:
            with suppress(*_DATA_ERRORS):  # left by a call that was interrupted
                self._backend.raise_errors()
        self.fallible = True
        return self.backend.error_record()

    def fault(self, kind: type[Exception], message: str) -> tuple[int, int]:
        """The `record` and `what` that glue passes to `check`."""
        return self.error_record(), errors.fault(self.name, kind, message)

    def verify(self, checks: View, length: Length = ONE) -> None:
        """Read a view only for the errors it finds."""
        self.transform(checks, access.discarded(checks.form.fields), length)
        self.raise_host_errors()

    def raise_host_errors(self) -> None:
        if self.fallible and self._device == HOST:
            try:
                self._backend.raise_errors()
            except _DATA_ERRORS:
                for window, original in self._originals or ():
                    window[...] = original
                raise

    def finish(self, result: Result) -> Result:
        """Do the writes that had to wait until all was read and found good."""
        if self.fallible:
            self.raise_host_errors()
        if self.last_steps or self._write_backs:
            for step in self.last_steps:
                step()
            for step in self._write_backs:
                step()
            # The steps refer to the call: without this, scratch would wait for the collector.
            self.last_steps = self._write_backs = ()
            self.raise_host_errors()
        for stream in self._other_streams:
            self._backend.device.order(self._backend.stream, stream)
        if self._scope:
            self._scope.finish()
        return result


def synchronize() -> None:
    """Wait for the work queued on every GPU in use, and raise any error found in the data.

    >>> up.synchronize()
    """
    if "upsweep.backends.cuda.runtime" in sys.modules:
        try:
            import_module("upsweep.backends.cuda.backend").synchronize()
        finally:
            release_all_passed()


def constant(value: Any, name: str) -> Operand:
    """A host scalar, which reads the same at every position."""
    scalar = checked_scalar(value, name)
    item, _ = checked_layout(np.asarray(scalar).dtype, name)
    if isinstance(item, RecordType):
        parts = record([constant(part, name) for part in scalar], None)
        return Operand(parts.view, item, ())
    pairs = zip(fields_of(item), bits_of(scalar), strict=True)
    view = access.zipped(*(View(forms.Constant(field), (bits,)) for field, bits in pairs))
    return Operand(view, item, ())


def common_shape(shapes: list[Shape], names: list[str]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(f"`{n}` has shape {s}" for n, s in zip(names, shapes, strict=True))
        raise ValueError(f"the shapes do not broadcast: {listed}") from None


def state_of(live: DeviceSize) -> View:
    """Reads `(count, overflowed)`."""
    return access.zipped(everywhere(live.count), everywhere(live.overflowed))


def storage_of(live: DeviceSize) -> View:
    """Writes `(count, overflowed)`."""
    return access.zipped(stored(live.count), stored(live.overflowed))


def lost_gradient(name: str) -> ValueError:
    return ValueError(
        f"`{name}` requires a gradient, which would be lost: pass its `detach()`, "
        "make the call under `torch.no_grad()`, or use `upsweep.torch`, which has gradients"
    )


def _product(count: Any, width: Any) -> Any:
    return count * width


def _shorter(first: Any, second: Any) -> Any:
    return np.minimum(first[0], second[0]), first[1] | second[1]


def _flagged(state: Any, overflowed: Any) -> Any:
    return state[0], state[1] | overflowed


def _fitted(overflowed: Any, record: Any, what: Any) -> Any:
    return check(~overflowed, record, what, 0, 0)


def first_array(value: Any) -> Any:
    if isinstance(value, Lazy):
        value = value._arguments()
    if isinstance(value, tuple):
        return next((array for array in map(first_array, value) if array is not None), None)
    if type(value) is np.ndarray and not value.ndim:
        return None  # as good as a number
    return None if isinstance(value, (*SCALARS, str)) or callable(value) else value


def _device_name(device: int) -> str:
    return "the CPU" if device == HOST else f"GPU {device}"
