"""Streams for work that runs beside a caller's."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from upsweep.backends.cuda.runtime.device import Device, Event

_MOST_STREAMS = 8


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
    if len(streams) < _MOST_STREAMS:
        streams.append(SideStream(gpu.memory.new_stream()))
    else:
        streams[:] = *streams[1:], streams[0]
    return streams[-1]
