"""Memory that we allocate ourselves. A block is freed when its last reference goes."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from upsweep.backends.resources import Lease
from upsweep.memory.deferred_free import defer_free, release_all_passed
from upsweep.memory.streams import open_gpu

if TYPE_CHECKING:
    from upsweep.backends.cuda.runtime.device import Device, Event, Memory

# Freeing memory that is not the pool's waits for the device, so this much is kept for reuse.
CACHE_BYTES = 256 << 20
_SMALLEST = 512


class Block:
    address = 0

    def __init__(self, memory: Memory) -> None:
        self._memory, self._process = memory, os.getpid()

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.address and not exiting() and self._process == os.getpid():
            with suppress(RuntimeError):  # a lost context is reported by the next call
                self._free()

    def _free(self) -> None:
        raise NotImplementedError


class PoolBlock(Block):
    def __init__(self, gpu: Device, size: int, stream: int) -> None:
        super().__init__(gpu.memory)
        reuse_dropped(gpu, stream)
        self._not_freed = [True]  # popped, so that only one thread frees it
        self.address = gpu.memory.allocate_in_order(size, stream)

    def free_on(self, stream: int) -> None:
        with suppress(IndexError):
            self._not_freed.pop()
            self._memory.free_in_order(self.address, stream)

    def _free(self) -> None:
        self.free_on(self._memory.spare_stream)


# A caller's stream is sure to exist only during a call on it. So a block dropped while its last
# work is queued waits here for the next call on that stream, which may reuse it at once.
_dropped: dict[object, weakref.WeakKeyDictionary[PoolBlock, Event]] = {}


def free_after(owner: object, events: list[Event]) -> None:
    """Drop the owner of some memory once all these events have completed."""
    for event in events:
        defer_free(event, owner)
    if len(events) == 1 and type(owner) is PoolBlock and not events[0].is_graph:
        timeline = events[0].timeline
        if timeline not in _dropped:
            for other, blocks in _dropped.copy().items():
                if not blocks:  # its stream may be gone
                    _dropped.pop(other, None)
        _dropped.setdefault(timeline, weakref.WeakKeyDictionary())[owner] = events[0]


def reuse_dropped(gpu: Device, stream: int) -> None:
    blocks = _dropped.pop(gpu.timeline(stream), None) if _dropped else None
    for reference in blocks.keyrefs() if blocks else ():
        if blocks and (block := reference()):
            gpu.wait_event(blocks[block], stream)  # the handle may have passed to a new stream
            block.free_on(stream)


class _BlockCache:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.addresses: dict[tuple[Memory, str, int], list[int]] = {}
        self.size = 0


_cache = _BlockCache()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cache.reset)


class PlainBlock(Block):
    """Pinned or managed memory, or device memory that a graph does not own."""

    def __init__(self, gpu: Device, kind: str, size: int) -> None:
        super().__init__(gpu.memory)
        release_all_passed()
        self._key = gpu.memory, kind, _rounded(size)
        with _cache.lock:
            if addresses := _cache.addresses.get(self._key):
                self.address = addresses.pop()
                _cache.size -= self._key[2]
        self.address = self.address or gpu.memory.allocate(*self._key[1:])

    def _free(self) -> None:
        _, kind, size = self._key
        with _cache.lock:
            if _cache.size + size <= CACHE_BYTES:
                _cache.size += size
                _cache.addresses.setdefault(self._key, []).append(self.address)
                return
        self._memory.free(kind, self.address)


def _rounded(size: int) -> int:
    """Up by at most an eighth, so that blocks of similar sizes serve for each other."""
    if size > CACHE_BYTES:
        return size
    step = max(_SMALLEST, 1 << max(size.bit_length() - 4, 0))
    return -(-size // step) * step


def new_block(gpu: Device, kind: str, size: int, stream: int) -> Block:
    """Memory for an array. The pool's would belong to a graph, which could then run only once."""
    if kind == "device" and gpu.memory.has_pool and not gpu.memory.is_capturing(stream):
        return PoolBlock(gpu, size or 1, stream)
    return PlainBlock(gpu, kind, size or 1)


class _Pool:
    """The stream-ordered pool as a `Resource`."""

    def __init__(self) -> None:
        self._plain: dict[int, PlainBlock] = {}  # for a GPU that has no pools

    def allocate(self, size: int, device: int, stream: int) -> int:
        gpu = open_gpu(device)
        if gpu.memory.has_pool:
            return gpu.memory.allocate_in_order(size, stream)
        block = PlainBlock(gpu, "device", size)
        self._plain[block.address] = block
        return block.address

    def deallocate(self, address: int, size: int, device: int, stream: int) -> None:
        with suppress(RuntimeError):  # a capture that was spoilt, or a lost context
            gpu = open_gpu(device)
            if block := self._plain.pop(address, None):
                defer_free(gpu.record_event(stream), block)
            else:
                gpu.memory.free_in_order(address, stream)


_POOL = _Pool()


def pool_scratch(size: int, device: int, stream: int) -> tuple[int, object]:
    """Scratch memory for work that is queued on the stream before the owner is dropped."""
    address = _POOL.allocate(size or 1, device, stream)
    return address, Lease(_POOL, address, size, device, stream)
