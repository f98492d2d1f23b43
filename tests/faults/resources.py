"""A resource for `use_allocator` that keeps accounts, and can be made to fail."""

from upsweep.interop.numpy import LIBRARY as NUMPY


class Ledger:
    """Takes its memory from the back end's own library. Request `failing`, from 0, is refused."""

    def __init__(self, backend, failing: int | None = None) -> None:
        self._library = getattr(backend, "library", NUMPY)
        self._failing = failing
        self.requests = self.peak = 0
        self.allocated: dict[int, tuple[int, object]] = {}

    def allocate(self, size: int, device: int, stream: int) -> int:
        self.requests += 1
        if self.requests - 1 == self._failing:
            raise MemoryError(f"request {self._failing} is refused")
        address, owner = self._library.scratch(size, device)
        self.allocated[address] = size, owner
        self.peak = max(self.peak, sum(size for size, _ in list(self.allocated.values())))
        return address

    def deallocate(self, address: int, size: int, device: int, stream: int) -> None:
        assert self.allocated.pop(address)[0] == size
