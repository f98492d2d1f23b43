"""Deferred frees: memory stays allocated until the work queued on it has run. Nothing waits."""

from __future__ import annotations

import os
import threading
from collections import deque
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from upsweep.backends.cuda.runtime.device import Event

Queues: TypeAlias = "dict[object, deque[tuple[Event, object]]]"

held: Queues = {}
"""By stream, oldest first. Every GPU call drops the owners whose events have completed."""

_held_by_graphs: Queues = {}  # these live long, so they are seldom checked
_inherited: list[object] = []
_lock = threading.RLock()  # the collector may drop an array while the lock is taken


def defer_free(event: Event, owner: object) -> None:
    if event.is_graph and event.timeline not in _held_by_graphs:
        _release(_held_by_graphs)
    with _lock:
        queues = _held_by_graphs if event.is_graph else held
        queues.setdefault(event.timeline, deque()).append((event, owner))


def release_passed() -> None:
    _release(held)


def release_all_passed() -> None:
    _release(_held_by_graphs)
    _release(held)


def _release(queues: Queues) -> None:
    passed = []  # dropped outside the lock
    with _lock:
        for timeline, waiting in list(queues.items()):
            while waiting and waiting[0][0].is_complete():
                passed.append(waiting.popleft())
            if not waiting:
                queues.pop(timeline, None)


def _forget() -> None:
    """A forked child cannot ask the driver about its parent's work."""
    global _lock
    _lock = threading.RLock()
    for queues in (held, _held_by_graphs):
        _inherited.extend(queues.values())
        queues.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
