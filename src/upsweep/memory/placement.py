"""A library as one GPU call sees it, when the call is not simply on the library's own stream."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from upsweep.arrays.buffer import PER_THREAD_STREAM, Buffer
from upsweep.arrays.dtypes import DType
from upsweep.arrays.libraries import Library
from upsweep.memory.holds import hold
from upsweep.memory.streams import Stream, open_gpu


class Placement:
    """Allocates for the call's stream, and keeps its arguments from reuse until it has run.

    An adapter helps with two optional methods. `using(stream, device)` is a context in which it
    allocates for a stream. `keep(array, source)` tells its allocator that the caller's stream
    object uses an array, and returns whether it could. What they cannot protect is held.
    """

    def __init__(self, library: Library, ordinal: int, stream: Stream) -> None:
        gpu = open_gpu(ordinal)
        if not gpu.owns(stream.handle):
            raise ValueError(f"`stream` belongs to another device than GPU {ordinal}, the arrays'")
        self._library, self._gpu, self._ordinal, self._stream = library, gpu, ordinal, stream
        self.describe, self.describe_target = library.describe, library.describe_target
        self.written = library.written
        self._held: list[object] = []
        # An allocator would take the default streams of all threads for one.
        self._is_ordered = hasattr(library, "using") and stream.handle != PER_THREAD_STREAM

    def stream(self, device: int) -> int:
        return self._stream.handle

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        with self._using(self._library):
            buffer = self._library.empty(shape, dtype, device)
        if not self._is_ordered:
            self._held.append(buffer.owner)
        return buffer

    def scratch(self, size: int, device: int) -> tuple[int, object]:
        with self._using(self._library):
            address, keeper = self._library.scratch(size, device)
        if not self._is_ordered:
            self._held.append(keeper)
        return address, keeper

    def admit(self, library: Library, array: Any, buffer: Buffer, name: str) -> Buffer:
        """An argument, ready for use on the stream."""
        if buffer.owner is not array:  # a copy, which must be made on our stream
            with self._using(library):
                buffer = library.describe(array, name)
            self._held.append(buffer.owner)
        keep = getattr(library, "keep", None)
        if not (keep and keep(array, self._stream.source)):
            self._held.append(array)
        return buffer

    def finish(self) -> None:
        if self._held:
            hold(self._gpu, self._stream.handle, self._held)
            self._held = []

    def _using(self, library: Any) -> AbstractContextManager[object]:
        using = getattr(library, "using", None)
        return using(self._stream.handle, self._ordinal) if using else nullcontext()
