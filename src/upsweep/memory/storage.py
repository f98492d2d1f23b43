"""The memory behind an `Array` and its slices, and the queued work that uses it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from upsweep.ir.buffer import LEGACY_STREAM
from upsweep.memory.blocks import retire

if TYPE_CHECKING:
    from upsweep.backends.cuda.runtime.device import Device, Mark
    from upsweep.interop.libraries import Library

_MOST_MARKS = 8


class Lender(Protocol):
    """Another library that owns the memory and has work of its own on it."""

    def before(self, gpu: Device, stream: int) -> None:
        """Make the stream wait for that work."""

    def after(self, gpu: Device, stream: int) -> None:
        """Make its later work wait for the stream, if it can."""


class OnStream:
    """A lender whose stream can be asked for."""

    def __init__(self, stream: Callable[[], int | None]) -> None:
        self._stream = stream

    def before(self, gpu: Device, stream: int) -> None:
        if (theirs := self._other_than(gpu, stream)) is not None:
            gpu.order(theirs, stream)

    def after(self, gpu: Device, stream: int) -> None:
        if (theirs := self._other_than(gpu, stream)) is not None:
            gpu.order(stream, theirs)

    def _other_than(self, gpu: Device, stream: int) -> int | None:
        theirs = self._stream()
        theirs = 0 if theirs == LEGACY_STREAM else theirs
        # A graph cannot follow work outside it, nor take in a stream that it will not join.
        return None if theirs == stream or gpu.memory.is_capturing(stream) else theirs


class Storage:
    """Reads follow the last write, and a write follows everything, whatever their streams."""

    _exported_on: Device | None = None

    def __init__(
        self, memory: str, device: int, owner: Any, library: Library, lender: Lender | None = None
    ) -> None:
        self.memory, self.device, self.library, self.lender = memory, device, library, lender
        self._owner, self._process = owner, os.getpid()
        self._written: Mark | None = None
        self._marks: dict[object, Mark] = {}  # the last on each line

    def __del__(self, exiting: Any = sys.is_finalizing) -> None:
        if exiting():
            return
        if self._exported_on and self._process == os.getpid():
            with suppress(RuntimeError):  # a lost context is reported by the next call
                mark = self._exported_on.mark(0)
                self._marks[mark.line] = mark
        if self._marks:
            retire(self._owner, self._unpassed())

    def export(self, gpu: Device, stream: int) -> None:
        """Hand the memory to a consumer. Of its streams, only the default one is sure to last."""
        self.before(gpu, stream, writing=True)
        if not stream:
            self._exported_on = gpu
            self.lender = self.lender or OnStream(lambda: 0)

    def before(self, gpu: Device, stream: int, writing: bool) -> None:
        """Make a stream wait, on the device, until it may use the memory."""
        if self.lender:
            self.lender.before(gpu, stream)
        for mark in list(self._marks.values()) if writing else [self._written]:
            if mark:
                gpu.follow(mark, stream)

    def after(self, gpu: Device, stream: int, mark: Mark, writing: bool) -> None:
        if self.lender:
            self.lender.after(gpu, stream)
        if len(self._marks) >= _MOST_MARKS:
            for line, old in list(self._marks.items()):
                if old.is_passed():
                    self._marks.pop(line, None)
        self._marks[mark.line] = mark
        if writing and not mark.is_graph:
            self._written = mark

    def wait(self) -> None:
        """Until the host may read and write the memory."""
        for mark in self._unpassed():
            mark.wait()

    def wait_for_graphs(self) -> None:
        """We never see a replay, so no stream can be made to follow one."""
        for mark in self._unpassed():
            if mark.is_graph:
                mark.wait()

    def _unpassed(self) -> list[Mark]:
        if self._process != os.getpid():
            return []
        return [mark for mark in list(self._marks.values()) if not mark.is_passed()]
