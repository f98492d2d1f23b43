"""Keeps memory from being reused while queued work may still touch it, without waiting."""

from __future__ import annotations

import os
import threading
from collections import deque
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from upsweep.backends.cuda.runtime.device import Mark

Lines: TypeAlias = "dict[object, deque[tuple[Mark, object]]]"

held: Lines = {}
"""By stream, oldest first. Every GPU call lets go of what has been passed."""

_held_by_graphs: Lines = {}  # these last, so they are looked at seldom
_inherited: list[object] = []
_lock = threading.RLock()  # the collector may drop an array while the lock is taken


def hold(mark: Mark, things: object) -> None:
    if mark.is_graph and mark.line not in _held_by_graphs:
        _release(_held_by_graphs)
    with _lock:
        lines = _held_by_graphs if mark.is_graph else held
        lines.setdefault(mark.line, deque()).append((mark, things))


def release_passed() -> None:
    _release(held)


def release_all_passed() -> None:
    _release(_held_by_graphs)
    _release(held)


def _release(lines: Lines) -> None:
    passed = []  # dropped outside the lock
    with _lock:
        for line, waiting in list(lines.items()):
            while waiting and waiting[0][0].is_passed():
                passed.append(waiting.popleft())
            if not waiting:
                lines.pop(line, None)


def _forget() -> None:
    """A forked child cannot ask the driver about its parent's work."""
    global _lock
    _lock = threading.RLock()
    for lines in (held, _held_by_graphs):
        _inherited.extend(lines.values())
        lines.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
