"""Emulated device memory: poisoned when new, and guarded at both ends."""

import ctypes
import functools
import itertools

import numpy as np

from tests.emulator.compiler import scheduler
from upsweep.ir.errors import CaptureError

POISON = 0x7B


class Allocation:
    """`size` bytes aligned to 16, unmapped when the last reference goes."""

    address = 0

    def __init__(self, size: int) -> None:
        self._free = scheduler().emulator_free
        self.address = scheduler().emulator_allocate(size)
        if not self.address:
            raise MemoryError(f"the emulator cannot allocate {size} bytes")
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.address, False),
        }

    def __del__(self) -> None:
        if self.address:
            self._free(self.address)

    def bytes(self) -> np.ndarray:
        return np.asarray(self)


class EmulatedMemory:
    """The `Memory` protocol. `live` has the kind and bytes of each address, `freed` each free."""

    has_pool = True
    spare_stream = 99

    def __init__(self, device) -> None:
        self.live: dict[int, tuple[str, Allocation]] = {}
        self.freed: list[tuple[int, int | None]] = []
        self._device = device
        self._streams = itertools.count(100)

    def new_stream(self) -> int:
        return next(self._streams)

    def is_capturing(self, stream: int) -> bool:
        return self._device.is_capturing

    def allocate_in_order(self, size: int, stream: int) -> int:
        return self._keep("pool", self._device.allocate(size))

    def free_in_order(self, address: int, stream: int) -> None:
        assert self.live.pop(address)[0] == "pool"
        self.freed.append((address, stream))

    def allocate(self, memory: str, size: int) -> int:
        return self._keep(memory, Allocation(size))

    def free(self, memory: str, address: int) -> None:
        assert self.live.pop(address)[0] == memory
        self.freed.append((address, None))

    def copy(self, stream: int, target: int, source: int, size: int, wait: bool) -> None:
        if wait and self._device.is_capturing:
            raise CaptureError("a copy cannot wait during a capture")
        self._device.queue(functools.partial(ctypes.memmove, target, source, size))
        if wait:
            self._device.synchronize()

    def _keep(self, kind: str, allocation: Allocation) -> int:
        self.live[allocation.address] = kind, allocation
        return allocation.address
