"""The streams that callers name, and side streams for work that runs beside theirs."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias

from upsweep.ir.buffer import LEGACY_STREAM, PER_THREAD_STREAM

if TYPE_CHECKING:
    from upsweep.backends.cuda.runtime.device import Device, Event

_MOST_SIDE_STREAMS = 8


class HasCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class HasStreamHandle(Protocol):
    """A stream of a PyTorch that predates the protocol."""

    @property
    def cuda_stream(self) -> int: ...


StreamLike: TypeAlias = HasCudaStream | HasStreamHandle | Literal[0, 1, 2]
"""0 and 1 are the legacy default stream, and 2 is the calling thread's, as in CUDA."""


class Stream:
    """A handle, and the object that keeps it valid."""

    __slots__ = ("handle", "source")

    def __init__(self, source: object) -> None:
        self.source = source
        self.handle = _handle_of(source)

    @classmethod
    def of_handle(cls, handle: int) -> Stream:
        return cls(SimpleNamespace(__cuda_stream__=(0, handle)))

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def handle_on(self, gpu: Device) -> int:
        """Where to queue the work.

        The driver was seen to hang after a thread that had used its own default stream ended. The
        legacy stream synchronises with that one, so it is used, unless a capture forbids it.
        """
        if self.handle == PER_THREAD_STREAM and not gpu.memory.is_capturing(0):
            return 0
        return self.handle


def _handle_of(source: object) -> int:
    protocol = getattr(source, "__cuda_stream__", None)
    if protocol is not None:
        reply = protocol() if callable(protocol) else protocol  # at first it was a property
        if not (isinstance(reply, tuple) and len(reply) == 2 and reply[0] == 0):
            raise TypeError(f"`stream.__cuda_stream__()` must give (0, handle), not {reply!r}")
        handle = reply[1]
    elif type(source) is int and 0 <= source <= PER_THREAD_STREAM:
        handle = source
    elif type(source).__module__.startswith("cupy") and hasattr(source, "record"):
        handle = getattr(source, "ptr", None)
    else:
        handle = getattr(source, "cuda_stream", None)
    if type(handle) is not int or handle < 0:
        hint = ": wrap a handle with `cuda.core.Stream.from_handle`" if type(source) is int else ""
        raise TypeError(
            "`stream` must be a stream of PyTorch, CuPy or cuda.core, or have `__cuda_stream__`, "
            f"but is of type {type(source).__name__}{hint}"
        )
    return 0 if handle == LEGACY_STREAM else handle


@dataclass
class SideStream:
    handle: int
    last: Event | None = None


# A result's memory returns to the cache of the side stream that made it, while the caller's stream
# may still be reading. That is safe because new work there comes from the same thread, and starts
# behind that same stream.
_side_streams: dict[tuple[Device, int, int], list[SideStream]] = {}


def side_stream(gpu: Device, callers: int) -> SideStream:
    """An idle one if possible, and the first of those, as allocators cache for each stream."""
    streams = _side_streams.setdefault((gpu, callers, threading.get_ident()), [])
    for stream in streams:
        if stream.last and stream.last.is_complete():
            stream.last = None
            return stream
    if len(streams) < _MOST_SIDE_STREAMS:
        streams.append(SideStream(gpu.memory.new_stream()))
    else:
        streams[:] = *streams[1:], streams[0]
    return streams[-1]


def open_gpu(ordinal: int) -> Device:
    gpu: Device = _runtime().open_device(ordinal)
    return gpu


def current_ordinal() -> int:
    ordinal: int = _runtime().current_ordinal()
    return ordinal


def locate(address: int) -> tuple[str, int]:
    place: tuple[str, int] = _runtime().locate(address)
    return place


@cache
def _runtime() -> ModuleType:
    return import_module("upsweep.backends.cuda.runtime")
