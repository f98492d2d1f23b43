"""Keeps memory from being reused while queued work may still touch it, without waiting."""

from __future__ import annotations

import os
import threading
from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from upsweep.cuda.runtime.device import Device, Mark

held: dict[object, deque[tuple[Mark, object]]] = {}
"""By stream or graph, oldest first. Every GPU call lets go of what has been passed."""

_lock = threading.RLock()  # the collector may free an array while the lock is taken


def hold(device: Device, stream: int, things: object) -> None:
    """Keep `things` until the stream has run what it holds now, or its graph is destroyed."""
    mark = device.mark(stream)
    with _lock:
        held.setdefault(mark.line, deque()).append((mark, things))


def release_passed() -> None:
    passed = []  # freed outside the lock
    with _lock:
        for line, waiting in list(held.items()):
            while waiting and waiting[0][0].is_passed():
                passed.append(waiting.popleft())
            if not waiting:
                held.pop(line, None)


def _forget() -> None:
    """A forked child can neither ask the driver nor free its parent's memory."""
    global _lock
    _lock = threading.RLock()
    _inherited.extend(held.values())
    held.clear()


_inherited: list[object] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
