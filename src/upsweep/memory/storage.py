"""The memory behind an `Array` and its slices, and the queued work that uses it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from upsweep.ir.buffer import LEGACY_STREAM, Library
from upsweep.memory.blocks import free_after

if TYPE_CHECKING:
    from upsweep.backends.cuda.runtime.device import Device, Event

_MOST_EVENTS = 8


class Producer(Protocol):
    """Another library that owns the memory and has work of its own on it."""

    def before(self, gpu: Device, stream: int) -> None:
        """Make the stream wait for that work."""

    def after(self, gpu: Device, stream: int) -> None:
        """Make its later work wait for the stream, if it can."""


class StreamProducer:
    """A producer that names its current stream."""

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
        self,
        memory: str,
        device: int,
        owner: object,
        library: Library,
        producer: Producer | None = None,
    ) -> None:
        self.memory, self.device, self.library, self.producer = memory, device, library, producer
        self._owner, self._process = owner, os.getpid()
        self._written: Event | None = None
        self._events: dict[object, Event] = {}  # the last on each stream

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if exiting():
            return
        if self._exported_on and self._process == os.getpid():
            with suppress(RuntimeError):  # a lost context is reported by the next call
                event = self._exported_on.record_event(0)
                self._events[event.timeline] = event
        if self._events:
            free_after(self._owner, self._pending())

    def export(self, gpu: Device, stream: int) -> None:
        """Hand the memory to a consumer. Of its streams, only the default one is sure to last."""
        self.before(gpu, stream, writing=True)
        if not stream:
            self._exported_on = gpu
            self.producer = self.producer or StreamProducer(lambda: 0)

    def before(self, gpu: Device, stream: int, writing: bool) -> None:
        """Make a stream wait, on the device, until it may use the memory."""
        if self.producer:
            self.producer.before(gpu, stream)
        for event in list(self._events.values()) if writing else [self._written]:
            if event:
                gpu.wait_event(event, stream)

    def after(self, gpu: Device, stream: int, event: Event, writing: bool) -> None:
        if self.producer:
            self.producer.after(gpu, stream)
        if len(self._events) >= _MOST_EVENTS:
            for timeline, old in list(self._events.items()):
                if old.is_complete():
                    self._events.pop(timeline, None)
        self._events[event.timeline] = event
        if writing and not event.is_graph:
            self._written = event

    def wait(self) -> None:
        """Until the host may read and write the memory."""
        for event in self._pending():
            event.wait()

    def wait_for_graphs(self) -> None:
        """We never see a replay, so no stream can be made to follow one."""
        for event in self._pending():
            if event.is_graph:
                event.wait()

    def _pending(self) -> list[Event]:
        if self._process != os.getpid():
            return []
        return [event for event in list(self._events.values()) if not event.is_complete()]
