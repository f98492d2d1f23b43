"""The memory behind an `Array` and its slices, and the queued work that uses it."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, Protocol

from upsweep.memory.blocks import retire

if TYPE_CHECKING:
    from upsweep.arrays.libraries import Library
    from upsweep.cuda.runtime.device import Device, Mark

_MOST_MARKS = 8


class Lender(Protocol):
    """Another library that owns the memory and has work of its own on it."""

    def before(self, gpu: Device, stream: int) -> None:
        """Make the stream wait for that work."""

    def after(self, gpu: Device, stream: int) -> None:
        """Make its later work wait for the stream, if it can."""


class Storage:
    """Reads follow the last write, and a write follows everything, whatever their streams."""

    def __init__(
        self, memory: str, device: int, keeper: Any, library: Library, lender: Lender | None = None
    ) -> None:
        self.memory, self.device, self.library, self.lender = memory, device, library, lender
        self._keeper, self._process = keeper, os.getpid()
        self._written: Mark | None = None
        self._marks: dict[object, Mark] = {}  # the last on each line

    def __del__(self, exiting: Any = sys.is_finalizing) -> None:
        if self._marks and not exiting():
            retire(self._keeper, self._unpassed())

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
