"""One call of a public function, and how it reads its arguments."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import numpy as np

from upsweep.call.allocation import Allocation
from upsweep.call.checks import SCALARS, accepts, parts_for
from upsweep.call.context import Deferred
from upsweep.call.conversions import DOES_NOT_FIT, at_risk, exact_cast
from upsweep.call.indexing import broadcast, common_shape
from upsweep.call.operand import DeviceSize, Operand, constant, record
from upsweep.expr.items import ItemType
from upsweep.expr.templates import cast_function
from upsweep.interop.libraries import by_type, is_array, library_of
from upsweep.interop.numpy import LIBRARY as NUMPY
from upsweep.ir import access, layout
from upsweep.ir.buffer import HOST, RECORDED, Buffer, Library
from upsweep.ir.dtypes import FLOAT8S, UINT8
from upsweep.memory.streams import Stream

Result = TypeVar("Result")

_TAKE_DTYPE = ("argsort", "reduce", "reduce_by_key", "scan", "scan_by_key")


class Lazy:
    """An argument that is not an array, and knows how to become an `Operand`."""

    __slots__ = ()
    __hash__ = object.__hash__
    _is_recordable = False  # its slots are all that it has, so a plan can take it apart

    def __eq__(self, other: object) -> bool:
        # Python's own answer, a plain False, would pass for a mask that selects nothing.
        if other is not self and isinstance(other, (*SCALARS, Lazy)):
            raise TypeError(
                "a view or a Bounded has no `==`: pass a predicate, such as `lambda v: v == 1`, "
                "or use `views.map` or `equal`"
            )
        return NotImplemented

    def _arguments(self) -> tuple[object, ...]:
        """The sequences it is made of."""
        raise NotImplementedError

    def _reader(self, call: Call, name: str) -> Operand:
        raise NotImplementedError

    def _writer(self, call: Call, name: str, item: ItemType, casting: str) -> Operand:
        raise TypeError(f"`{name}` holds {self!r}, which cannot be written")


class Call(Allocation):
    """Takes the sequences of a call in order, then `out` and `like`, and turns them into operands.

    They are searched for the first array only if the device is needed before any has been read.
    """

    lengths: tuple[tuple[object, DeviceSize], ...] = ()  # of the Bounded arguments read so far

    def __init__(
        self,
        name: str,
        *sequences: object,
        out: object = None,
        like: object = None,
        stream: object = None,
    ) -> None:
        self.name = name
        self.stream = None if stream is None else Stream(stream)
        self.inputs: list[Buffer] = []
        self._arguments = (*sequences, out, like)
        if like is not None:
            if isinstance(like, Deferred):
                self._library = self._allocator = like
                self._device, self._backend = RECORDED, like.recording
                return
            example = like if like.__class__ is np.ndarray else first_array(like)
            if not is_array(example) and not isinstance(example, list):
                raise TypeError(f"`like` must be an array, not {type(like).__name__}")
            self.resolve_device()
            self._describe(example, "like")

    def resolve_device(self, captured: object = None) -> Library:
        """Take the library and the device from the first array, without reading it."""
        array = first_array((*self._arguments, captured))
        if array is None:
            self._open(NUMPY, None, "")
        else:
            name = "like" if array is self._arguments[-1] else ""
            library = library_of(array)
            self._open(library, library.describe(array, name or "the first array"), name)
        return self.library

    def read(self, value: object, name: str, only_moved: bool = False) -> Operand:
        """An array, record, view, `Bounded` or scalar.

        An array that is `only_moved` to the call's one result may hold 8-bit floats.
        """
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
            raise buffer.tracked()
        if only_moved and buffer.dtype in FLOAT8S:
            self.float8, buffer = buffer.dtype, replace(buffer, dtype=UINT8)
        return self._in_memory(buffer, name)

    def read_together(self, values: tuple[object, ...], names: list[str]) -> Operand:
        """Sequences broadcast against each other, as one of records."""
        parts = list(map(self.read, values, names))
        shape = parts[0].shape
        if any(part.shape != shape for part in parts):
            shape = common_shape([part.shape for part in parts], names)
            parts = [broadcast(part, shape, name) for part, name in zip(parts, names, strict=True)]
        return record(parts, self.shortest(*parts))

    def write(self, value: object, name: str, item: ItemType, casting: str = "no") -> Operand:
        """Something that items of this type are to be written to."""
        if isinstance(value, Lazy):
            return value._writer(self, name, item, casting)
        if isinstance(value, tuple):
            pairs = enumerate(zip(value, parts_for(value, item, name), strict=True))
            parts = [self.write(entry, f"{name}[{i}]", part, casting) for i, (entry, part) in pairs]
            if any(part.shape != parts[0].shape for part in parts):
                shapes = {tuple(map(int, part.shape)) for part in parts}
                raise ValueError(f"the parts of `{name}` have different shapes: {sorted(shapes)}")
            return record(parts, self.shortest(*parts))
        if self._library is None:
            self.resolve_device()
        buffer = self._describe(value, name, writing=True)
        if buffer.tracked:
            raise buffer.tracked()
        if layout.repeats_itself(buffer):
            raise ValueError(f"`{name}` has items that share memory, so it cannot be written")
        if any(layout.overlap(buffer, old) for old in self.targets):
            raise ValueError(f"`{name}` is the same memory as another output")
        target = self._in_memory(buffer, name, writing=True)
        if not accepts(target.item, item, casting):
            hint = ": pass `dtype=` to change that" if self.name in _TAKE_DTYPE else ""
            raise TypeError(f"`{name}` has dtype {target.item}, but is to hold {item}{hint}")
        self.targets += (buffer,)
        self._back_up(buffer)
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

    def capture(self, array: object) -> tuple[ItemType, tuple[Buffer, ...]]:
        """An array that a user's function reads."""
        if self._library is None:
            self.resolve_device(array)
        x = self.read(array, "captured array")
        if x.live:
            raise TypeError("a function cannot capture a Bounded: capture its `data` and `count`")
        return x.item, x.columns or self.materialize(x).columns or ()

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


def first_array(value: object) -> object:
    if isinstance(value, Lazy):
        value = value._arguments()
    if isinstance(value, tuple):
        return next((array for array in map(first_array, value) if array is not None), None)
    if value.__class__ is np.ndarray and not value.ndim:
        return None  # as good as a number
    return None if isinstance(value, (*SCALARS, str)) or callable(value) else value
