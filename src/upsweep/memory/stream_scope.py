"""A library as one GPU call sees it, when the library's own stream order is not enough."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from upsweep.ir.buffer import PER_THREAD_STREAM, Buffer, Library
from upsweep.ir.dtypes import DType
from upsweep.memory.deferred_free import defer_free
from upsweep.memory.storage import Storage
from upsweep.memory.streams import Stream, open_gpu

# What unfinished calls use. Otherwise the collector could free it before a failed call's scope.
_in_use: dict[int, object] = {}


class StreamScope:
    """Allocates for the call's stream, and keeps its arguments from reuse until it has run.

    An adapter helps with two optional methods. `using(stream, device)` is a context in which it
    allocates for a stream. `record_stream(array, source)` tells its allocator that a stream uses
    an array, and returns whether it could. Without them, the memory gets a deferred free.
    """

    def __init__(self, library: Library, ordinal: int, named: Stream | None) -> None:
        self._owners: list[object] = []
        self._uses: list[tuple[Storage, bool]] = []
        self.gpu = open_gpu(ordinal)
        if named and not self.gpu.owns(named.handle):
            raise ValueError(f"`stream` is of another GPU than the arrays, which are on {ordinal}")
        self._library, self._ordinal, self._named = library, ordinal, named
        self.handle = named.handle_on(self.gpu) if named else library.stream(ordinal)
        self.describe, self.describe_target = library.describe, library.describe_target
        self.written = library.written
        self.has_records = getattr(library, "has_records", False)
        # An allocator would take the default streams of all threads for one.
        self._is_ordered = hasattr(library, "using") and self.handle != PER_THREAD_STREAM
        _in_use[id(self)] = self._owners, self._uses

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():
            if self._owners or self._uses:  # the call failed, perhaps with work queued
                with suppress(RuntimeError):
                    # Its traceback may have outlived later writes, whose events ours will replace.
                    for storage, writing in self._uses:
                        storage.before(self.gpu, self.handle, writing)
                    self.finish()
            _in_use.pop(id(self), None)

    def stream(self, device: int) -> int:
        return self.handle

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Buffer:
        with self._using(self._library):
            buffer = self._library.empty(shape, dtype, device)
        if buffer.storage:
            self._uses.append((buffer.storage, True))
        elif not self._is_ordered:
            self._owners.append(buffer.owner)
        return buffer

    def scratch(self, size: int, device: int) -> tuple[int, object]:
        with self._using(self._library):
            address, owner = self._library.scratch(size, device)
        if not self._is_ordered:
            self._owners.append(owner)
        return address, owner

    def use(self, storage: Storage, writing: bool) -> None:
        storage.before(self.gpu, self.handle, writing)
        self._uses.append((storage, writing))

    def keep(self, owner: object) -> None:
        self._owners.append(owner)

    def prepare(self, library: Library, array: object, buffer: Buffer, name: str) -> Buffer:
        """A framework's array, ready for use on the stream that the caller named."""
        assert self._named
        if buffer.owner is not array:  # a copy, which must be made on our stream
            with self._using(library):
                buffer = library.describe(array, name)
            self._owners.append(buffer.owner)
        record = getattr(library, "record_stream", None)
        if not (record and record(array, self._named.source)):
            self._owners.append(array)
        return buffer

    def finish(self) -> None:
        if self._owners or self._uses:
            event = self.gpu.record_event(self.handle)
            for storage, writing in self._uses:
                storage.after(self.gpu, self.handle, event, writing)
            if self._owners:
                defer_free(event, tuple(self._owners))
            self._owners.clear()
            self._uses.clear()

    def _using(self, library: Library) -> AbstractContextManager[object]:
        using = self._named and getattr(library, "using", None)
        return using(self.handle, self._ordinal) if using else nullcontext()
