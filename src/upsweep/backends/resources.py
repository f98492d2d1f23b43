"""Scratch memory from a resource that the caller chose."""

from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from upsweep.ir.buffer import HOST, Allocator
from upsweep.ir.dtypes import DType

ALIGNMENT = 16


class Resource(Protocol):
    """`device` is a GPU's ordinal, or -1 for the host, where `stream` is 0."""

    def allocate(self, size: int, device: int, stream: int) -> int | None:
        """The address of `size` bytes aligned to 16, or None to leave it to the default."""

    def deallocate(self, address: int, size: int, device: int, stream: int) -> None:
        """On a GPU, work that uses the memory may still be queued on the stream."""


chosen: ContextVar[Resource | None] = ContextVar("upsweep.allocator", default=None)


class Lease:
    """Gives memory back when the last reference goes."""

    __slots__ = ("_request", "_resource", "address")

    def __init__(self, resource: Resource, address: int, size: int, device: int, stream: int):
        self._resource, self.address, self._request = resource, address, (size, device, stream)

    def __del__(self) -> None:
        self._resource.deallocate(self.address, *self._request)

    @property
    def __array_interface__(self) -> dict[str, object]:
        shape = self._request[:1]
        return {"version": 3, "data": (self.address, False), "shape": shape, "typestr": "|u1"}


def lease_from(resource: Resource, size: int, device: int, stream: int) -> Lease | None:
    address = resource.allocate(size, device, stream)
    if address is None:
        return None
    name = f"{type(resource).__name__}.allocate"
    if type(address) is not int:
        raise TypeError(f"{name} must give an address or None, not {type(address).__name__}")
    if address <= 0:
        raise MemoryError(f"{name} gave the address {address} for {size} bytes")
    if address % ALIGNMENT:
        resource.deallocate(address, size, device, stream)
        raise ValueError(f"{name} gave {address:#x}, which is not a multiple of {ALIGNMENT}")
    return Lease(resource, address, size, device, stream)


class ResourceAllocator:
    """A resource, and the allocator that names the stream and serves what it declines."""

    def __init__(self, resource: Resource, default: Allocator) -> None:
        self._resource, self._default = resource, default

    def stream(self, device: int) -> int:
        return self._default.stream(device)

    def scratch(self, size: int, device: int) -> tuple[int, object]:
        stream = 0 if device == HOST else self._default.stream(device)
        lease = lease_from(self._resource, size or 1, device, stream)
        return (lease.address, lease) if lease else self._default.scratch(size, device)


def host_scratch(length: int, dtype: DType) -> NDArray[Any]:
    """`np.empty`, from the chosen resource if there is one."""
    resource = chosen.get()
    if resource is not None and length:
        lease = lease_from(resource, int(length) * dtype.itemsize, HOST, 0)
        if lease:
            return np.asarray(lease).view(dtype)
    return np.empty(length, dtype)
