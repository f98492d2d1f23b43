"""Where a call runs: its array library, its device, its stream and its back end."""

import math
from abc import abstractmethod
from typing import Any

from upsweep.backends.resources import ResourceAllocator, chosen
from upsweep.call.backends import open_backend
from upsweep.call.operand import Shape
from upsweep.interop.libraries import by_type, library_of
from upsweep.ir.access import Length, View
from upsweep.ir.backend import Backend
from upsweep.ir.buffer import HOST, RECORDED, Allocator, Buffer, Library, row_major_strides
from upsweep.ir.dtypes import DType
from upsweep.ir.forms import Discarded
from upsweep.ir.inspection import has_checks
from upsweep.memory.stream_scope import StreamScope
from upsweep.memory.streams import Stream
from upsweep.symbolic.primitives import eager_only
from upsweep.symbolic.symbols import Variable
from upsweep.symbolic.tape import current

ONE = Length(1)


class Deferred(Library):
    """A library of placeholders. As `like=`, it has a call run later, whatever its arrays."""

    recording: object  # what takes the place of the back end

    @abstractmethod
    def adopt(self, buffer: Buffer, name: str, writing: bool) -> Buffer:
        """The placeholder for an argument of another library."""


class CallContext:
    """The base of `Call`. The first array that it meets decides the library and the device."""

    name: str
    stream: Stream | None
    _allocator: Allocator
    _backend: Any = None  # that of a GPU has more than `Backend` lists
    _library: Library | None = None
    _device = HOST
    _scope: StreamScope | None = None
    _first = ""  # the argument that decided the device
    _other_streams: tuple[int, ...] = ()  # of other libraries among the arguments

    @abstractmethod
    def resolve_device(self) -> Library:
        """Decide the library and the device now, though no array has been read."""

    @property
    def library(self) -> Library:
        return self._library or self.resolve_device()

    @property
    def backend(self) -> Backend:
        if self._library is None:
            self.resolve_device()
        backend: Backend = self._backend
        return backend

    @property
    def device(self) -> int:
        if self._library is None:
            self.resolve_device()
        return self._device

    @property
    def scope(self) -> StreamScope:
        """The stream scope of a call on a GPU."""
        self._scope = self._scope or StreamScope(self.library, self._device, None)
        return self._scope

    def _open(self, library: Library, first: Buffer | None, name: str) -> None:
        if tape := current.get():
            library = tape.library.adapter_for(library, first)
        device, storage = (first.device, first.storage) if first else (HOST, None)
        if self.stream or storage:
            eager_only("it is given a stream")
            library = storage.library if storage else library
            if device != HOST:
                library = self._scope = StreamScope(library, device, self.stream)
            elif self.stream:
                raise ValueError(
                    "`stream` is a CUDA stream, but the call is on the CPU: "
                    "pass arrays on its GPU, or `like=` one"
                )
        self._library, self._device, self._first = library, device, name
        if device == RECORDED:  # the arrays have no memory, and their library has a back end
            self._allocator, self._backend = library, library.recording  # type: ignore[attr-defined]
            return
        resource = chosen.get()
        self._allocator = library if resource is None else ResourceAllocator(resource, library)
        self._backend = open_backend(self._allocator, device)

    def _describe(self, array: object, name: str, writing: bool = False) -> Buffer:
        library = by_type.get(type(array)) or library_of(array)
        buffer = library.describe_target(array, name) if writing else library.describe(array, name)
        if not isinstance(buffer.owner, Variable):
            eager_only("it reads an array that the host made")
        if self._library is None:
            self._open(library, buffer, name)
        elif buffer.device != self._device:
            if isinstance(self._library, Deferred):
                return self._library.adopt(buffer, name, writing)
            first = f"`{self._first}`" if self._first else "the first array"
            raise ValueError(
                f"`{name}` is on {_device_name(buffer.device)}, but {first} is on "
                f"{_device_name(self._device)}: move them to one device"
            )
        if buffer.device <= HOST:  # the host, or a recorded call
            return buffer
        if buffer.storage:
            self.scope.use(buffer.storage, writing)
        elif self.stream:
            return self.scope.prepare(library, array, buffer, name)
        elif library is not self._library:
            stream = library.stream(buffer.device)
            if stream != self._backend.stream and stream not in self._other_streams:
                self._other_streams += (stream,)
                self._backend.device.order(stream, self._backend.stream)
        return buffer

    def scratch(self, dtype: DType, shape: Shape = ()) -> Buffer:
        size = (math.prod(shape) or 1) * dtype.itemsize
        if self._library is None:
            self.resolve_device()
        address, owner = self._allocator.scratch(size, self._device)
        strides = shape and row_major_strides(shape, dtype.itemsize)
        return Buffer(address, shape, strides, dtype, self._device, owner)

    def transform(self, source: View, out: View, length: Length = ONE) -> None:
        if length.capacity and (type(out.form) is not Discarded or has_checks(source.form)):
            self.backend.transform(source, out, length)


def _device_name(device: int) -> str:
    return "the CPU" if device == HOST else f"GPU {device}"
