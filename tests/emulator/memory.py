"""Emulated device memory: poisoned when new, and guarded at both ends."""

import numpy as np

from tests.emulator.compiler import scheduler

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
