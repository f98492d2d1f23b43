"""How calls read and make an `Array`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from upsweep.containers.array import Array, array_of
from upsweep.interop import libraries
from upsweep.interop.numpy import LIBRARY as NUMPY
from upsweep.ir.buffer import HOST, Buffer, Library, row_major_strides
from upsweep.ir.dtypes import DType
from upsweep.memory.blocks import new_block, pool_scratch
from upsweep.memory.storage import Storage
from upsweep.memory.streams import current_ordinal, open_gpu

_current: ContextVar[tuple[int, int]] = ContextVar("upsweep.stream", default=(HOST, 0))


class ArrayLibrary(Library):
    """The adapter for `Array`, whose results are in one kind of memory."""

    has_records = True

    def __init__(self, memory: str) -> None:
        self._memory = memory

    def describe(self, array: Array, name: str) -> Buffer:
        own = array._buffer
        if own.device == HOST:
            own.storage.wait()  # for copies
        return Buffer(
            own.address, own.shape, own.strides, own.dtype, own.device, array, False, own.storage
        )

    def describe_target(self, array: Array, name: str) -> Buffer:
        if array._readonly:
            raise ValueError(f"`{name}` is read-only")
        return self.describe(array, name)

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        size = math.prod(shape) * dtype.itemsize
        if self._memory == "host":
            address, owner = NUMPY.scratch(size, HOST)
        else:
            gpu = open_gpu(current_ordinal() if device == HOST else device)
            owner = new_block(gpu, self._memory, size, self.stream(device))
            address = owner.address
        storage = Storage(self._memory, device, owner, self)
        strides = row_major_strides(shape, dtype.itemsize)
        array = array_of(Buffer(address, shape, strides, dtype, device, None, False, storage))
        return Buffer(address, shape, strides, dtype, device, array, False, storage)

    def scratch(self, size: int, device: int) -> tuple[int, object]:
        if device == HOST:
            return NUMPY.scratch(size, HOST)
        return pool_scratch(size, device, self.stream(device))

    def stream(self, device: int) -> int:
        ordinal, stream = _current.get()
        return stream if ordinal == device else 0

    @contextmanager
    def using(self, stream: int, device: int) -> Iterator[None]:
        token = _current.set((device, stream))
        try:
            yield
        finally:
            _current.reset(token)


LIBRARIES = {memory: ArrayLibrary(memory) for memory in ("host", "pinned", "device", "managed")}
libraries.register(Array, LIBRARIES["host"])  # a call takes the one that the storage names
