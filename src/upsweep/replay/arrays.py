"""Placeholders for arrays, and the lines with which a plan describes and allocates real ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast

import numpy as np

from upsweep.interop import libraries, numpy
from upsweep.ir.buffer import HOST, Buffer, Library, row_major_strides
from upsweep.ir.dtypes import UINT8, DType
from upsweep.symbolic.primitives import effect, query
from upsweep.symbolic.symbols import Address, Unrecordable, Variable
from upsweep.symbolic.tape import Tape, current

if TYPE_CHECKING:
    from upsweep.replay.recorder import Recorder

Shape: TypeAlias = tuple[int, ...]
Description: TypeAlias = tuple[int, Shape, Shape, DType]
"""An array's address, shape, strides and type."""


class Extents(tuple[int, ...]):
    """Takes the place of a `torch.Size`, which cannot hold symbols."""

    def numel(self) -> int:
        return math.prod(self)


class Placeholder(Variable):
    """An array of a recorded call. It has a shape, a type and an address, but no contents."""

    def __init__(self, arrays: Arrays, name: str, is_new: bool) -> None:
        self.arrays, self.name = arrays, name
        self.is_new = is_new  # its memory is not the caller's
        self.base: Placeholder | None = None
        self.description: Description | None = None
        self.owner: object = None  # of the plan's variable, if an effect sets that

    @property
    def root(self) -> Placeholder:
        """The array whose memory it is a view of, or else itself."""
        return self if self.base is None else self.base

    def described(self) -> Description:
        if self.description is None:  # the library made it, so only the real one knows
            self.arrays.tape.wait()
            self.description = self.arrays.layout_of(self.name, self.name, is_keyed=False)
        return self.description

    def buffer(self) -> Buffer:
        return Buffer(*self.described(), self.arrays.device, self)

    @property
    def shape(self) -> Shape:
        return self.buffer().shape

    @property
    def dtype(self) -> object:
        return self.buffer().dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: object) -> Placeholder:
        tape = self.arrays.tape
        if type(index) is not slice:
            raise Unrecordable("the host indexes an array")
        ends = ":".join(map(tape.source, (index.start, index.stop, index.step)))
        return self.arrays.made_by(lambda: f"{self.name}[{ends}]", self.is_new)

    def __bool__(self) -> NoReturn:
        raise Unrecordable("the host reads an array")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise Unrecordable("the host reads an array")


class Arrays:
    """The library of a recorded call: it gives placeholders, and has the plan ask the real one."""

    placeholder: type[Placeholder] = Placeholder

    def __init__(self, recorder: Recorder, library: Library, device: int) -> None:
        self.tape, self.number = recorder.tape, recorder.number
        self.library, self.device = library, device
        self.tape.library = self
        self.has_records = getattr(library, "has_records", False)

    @classmethod
    def of(cls, recorder: Recorder, library: Library, first: str) -> Arrays:
        """For a call whose first array is the variable `first`."""
        return cls(recorder, library, library.describe(recorder.tape.values[first], "").device)

    def adapter_for(self, library: Library, first: Buffer | None) -> Library:
        """For a call that would use `library`, which is NumPy if it has no `first` array."""
        if library is not ADAPTER and (first or library is not self.library):
            raise Unrecordable("it has an array that the host made, or none")
        return ADAPTER

    def argument(self, name: str, label: str) -> Placeholder:
        made = self.placeholder(self, name, False)
        made.description = self.layout_of(name, label, is_keyed=True)
        return made

    def made_by(
        self, expression: Callable[[], str], is_new: bool, *, writes: bool = False
    ) -> Placeholder:
        """An array that an effect gives."""
        made = self.variable(is_new)
        self.tape.effect(lambda: f"{made.name} = {expression()}", writes=writes)
        return made

    def variable(self, is_new: bool) -> Placeholder:
        """An array that an effect is to set."""
        made = self.placeholder(self, self.tape.new_name("a"), is_new)
        made.owner = self.tape.owner(made.name)
        return made

    def layout_of(self, name: str, label: str, is_keyed: bool) -> Description:
        """Describes a real array. If it `is_keyed`, the key has its type and rank."""
        tape = self.tape
        if not is_keyed:
            array = tape.values[name]
            tape.require(
                f"{name}.dtype == {tape.source(array.dtype)} and {name}.ndim == {array.ndim}"
            )
        address, shape, strides, unit = self._described(name)
        extents = tuple(
            self.number(extent, f"{label}.shape[{axis}]", 0, 2**63 - 1)
            for axis, extent in enumerate(tape.unpack(shape))
        )
        dtype = self._dtype_of(tape.values[name])
        steps = row_major_strides(extents, dtype.itemsize // unit)
        if extents and not tape.holds(f"{strides} == {tape.source(steps)}"):
            steps = tuple(
                self.number(step, f"{label}.strides[{axis}]")
                for axis, step in enumerate(tape.unpack(strides))
            )
        start = tape.address(tape.let(address, droppable=False), is_aligned=False)
        return start, extents, tuple(step * unit for step in steps), dtype

    def _described(self, name: str) -> tuple[str, str, str, int]:
        """Expressions for an array's address, shape and strides; and the bytes in a stride of 1."""
        tape = self.tape
        buffer = tape.let(f"{tape.source(self.library.describe)}({name}, '')")
        if not tape.holds(f"{buffer}.device == {self.device}"):
            raise Unrecordable("it mixes devices")
        return f"{buffer}.address", f"{buffer}.shape", f"{buffer}.strides", 1

    def _dtype_of(self, array: Any) -> DType:
        dtype: DType = array.dtype
        return dtype

    def _allocation_line(self, array: str, block: str, shape: Shape, dtype: DType) -> str:
        made = self.tape.call(self.library.empty, shape, dtype, self.device)
        return f"{array} = {made}; {block} = {array}.address; {array} = {array}.owner"

    def scratch_line(self, block: str, size: str) -> str:
        """A statement that sets the variables `block` and `block_owner`."""
        if self.device == HOST:  # no one sees it, and NumPy allocates fastest
            made = f"{self.tape.source(np.empty)}({size}, {self.tape.source(UINT8)})"
            return f"{block}_owner = {made}; {block} = {_address_of(self.tape, f'{block}_owner')}"
        scratch = self.tape.source(self.library.scratch)
        return f"{block}, {block}_owner = {scratch}({size}, {self.device})"

    def describe(self, array: Placeholder, name: str) -> Buffer:
        return array.buffer()

    def describe_target(self, array: Placeholder, name: str) -> Buffer:
        buffer, tape = self.describe(array, name), self.tape
        if not array.is_new:
            tape.let(self._check_target(array.root.name), droppable=False)
            tape.targets.add(cast(Address, buffer.address).block)
        return buffer

    def _check_target(self, name: str) -> str:
        """An expression that raises if the array may not be written."""
        return f"{self.tape.source(self.library.describe_target)}({name}, '')"

    def written(self, array: Placeholder) -> None:
        if type(self.library).written is not Library.written and not array.is_new:
            effect(self.library.written, array.root)

    def empty(self, shape: Shape, dtype: DType, device: int) -> Buffer:
        tape = self.tape
        made, block = self.variable(True), tape.new_name("p")
        tape.effect(lambda: self._allocation_line(made.name, block, shape, dtype))
        start = tape.address(block, is_aligned=True)
        made.description = start, shape, row_major_strides(shape, dtype.itemsize), dtype
        return made.buffer()

    def shortened(self, made: Placeholder, count: int) -> Placeholder:
        shortened = getattr(self.library, "shortened", None)
        if shortened is None:
            return made[:count]
        return self.made_by(lambda: self.tape.call(shortened, made, count), True)

    def scratch(self, size: int, device: int) -> tuple[int, object]:
        return self.tape.scratch(size)

    def stream(self, device: int) -> int:
        return query(self.library.stream, device)


def _address_of(tape: Tape, ndarray: str) -> str:
    return f"{tape.source(numpy.DATA_POINTERS)}[id({ndarray}) >> 3]"


class _NumPyPlaceholder(Placeholder):
    """A 0-d one counts as a number, so it must pass for an `ndarray`."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __getitem__(self, index: object) -> Any:
        tape, item = self.arrays.tape, f"{self.name}[()]"
        if index != () or self.ndim or self.is_new or self.buffer().dtype.kind not in "biuf":
            return Placeholder.__getitem__(self, index)
        if self.buffer().dtype.kind == "b":
            return tape.answer(item)
        return self.arrays.number(tape.let(item), item)


class _NumPyArrays(Arrays):
    """No CPU kernel counts on more than its items' own alignment, which NumPy gives."""

    placeholder = _NumPyPlaceholder

    @classmethod
    def of(cls, recorder: Recorder, library: Library, first: str) -> Arrays:
        return cls(recorder, library, HOST)

    def _described(self, name: str) -> tuple[str, str, str, int]:
        return _address_of(self.tape, name), f"{name}.shape", f"{name}.strides", 1

    def _allocation_line(self, array: str, block: str, shape: Shape, dtype: DType) -> str:
        made = self.tape.call(np.empty, shape[0] if len(shape) == 1 else shape, dtype)
        return f"{array} = {made}; {block} = {_address_of(self.tape, array)}"

    def _check_target(self, name: str) -> str:
        return f"{name}.flags.writeable or {super()._check_target(name)}"


class _Adapter:
    """Serves all placeholders, through the library of the call being recorded."""

    def __getattr__(self, name: str) -> Any:
        tape = current.get()
        return getattr(tape and tape.library, name)


SPECIALISED: dict[Library, type[Arrays]] = {numpy.LIBRARY: _NumPyArrays}
"""For libraries whose plans have quicker lines than calls of their adapters."""

ADAPTER = cast(Library, _Adapter())
libraries.register(Placeholder, ADAPTER)
