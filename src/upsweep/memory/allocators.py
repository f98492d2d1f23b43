"""The caller's choice of where scratch memory comes from."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from upsweep.backends.resources import Resource, chosen
from upsweep.ir.buffer import HOST
from upsweep.memory.streams import open_gpu


def use_allocator(resource: Any) -> AbstractContextManager[None]:
    """Take scratch memory from a resource, in this thread or task, for the length of a `with`.

    `resource` is a cuda.core memory resource, None for the default, or has two methods.
    `allocate(size, device, stream)` gives an address aligned to 16, or None to leave the request
    to the default. `deallocate(address, size, device, stream)` takes it back, while work that uses
    it may still be queued on the stream. `device` is -1 for the host. Results are not affected.

    >>> class Refusing:
    ...     def allocate(self, size, device, stream):
    ...         raise MemoryError("no scratch today")
    ...
    ...     def deallocate(self, address, size, device, stream): ...
    >>> with up.use_allocator(Refusing()):
    ...     up.unique_values(np.array([3.5, 1.0, 3.5]))
    Traceback (most recent call last):
    MemoryError: no scratch today
    """
    if resource is not None:
        methods = (getattr(resource, name, None) for name in ("allocate", "deallocate"))
        if isinstance(resource, type) or not all(map(callable, methods)):
            raise TypeError(
                "`resource` must be a cuda.core memory resource, or an object with `allocate` and "
                f"`deallocate`, not {resource!r}"
            )
        if hasattr(type(resource), "is_device_accessible"):
            resource = _CudaCoreResource(resource)
    return _chosen(resource)


@contextmanager
def _chosen(resource: Resource | None) -> Iterator[None]:
    token = chosen.set(resource)
    try:
        yield
    finally:
        chosen.reset(token)


class _CudaCoreResource:
    """A memory resource of cuda.core, which serves the GPU only."""

    def __init__(self, resource: Any) -> None:
        if not resource.is_device_accessible:
            raise ValueError("`resource` gives memory that no GPU can reach")
        self._resource = resource
        self._buffers: dict[int, object] = {}

    def allocate(self, size: int, device: int, stream: int) -> int | None:
        if device == HOST:
            return None
        resource = self._resource
        if not resource.is_host_accessible and resource.device_id != device:
            raise ValueError(
                f"the allocator in use is of GPU {resource.device_id}, but the call is on {device}"
            )
        address, buffer = open_gpu(device).memory.borrow(resource, size, stream)
        self._buffers[address] = buffer
        return address

    def deallocate(self, address: int, size: int, device: int, stream: int) -> None:
        open_gpu(device).memory.give_back(self._buffers.pop(address), stream)
