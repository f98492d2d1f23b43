"""JAX's GPUs: XLA's stream, and memory that is ordered by it."""

from dataclasses import dataclass
from functools import cache

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from upsweep.interop import dlpack
from upsweep.ir.buffer import Buffer
from upsweep.memory.blocks import pool_scratch
from upsweep.memory.streams import open_gpu


@cache
def devices() -> dict[int, jax.Device]:
    """By CUDA's ordinal."""
    try:
        return {device.local_hardware_id: device for device in jax.local_devices(backend="cuda")}
    except RuntimeError:  # it has no such back end
        return {}


@cache
def compute_stream(ordinal: int) -> int:
    """XLA runs a device's programs on this one stream, and reuses memory in its order."""
    found = []
    probe = buffer_callback(
        lambda context, _: found.append(context.stream), jax.ShapeDtypeStruct((), np.int32)
    )
    with jax.ensure_compile_time_eval(), jax.default_device(devices()[ordinal]):
        probe().block_until_ready()
    return int(found[0])


@dataclass(slots=True)
class Pool:
    """An allocator for work on one of XLA's streams."""

    handle: int

    def scratch(self, size: int, device: int) -> tuple[int, object]:
        return pool_scratch(size, device, self.handle)

    def stream(self, device: int) -> int:
        return self.handle


def describe(array: jax.Array, device: jax.Device, name: str) -> Buffer:
    """The array's memory. The compute stream waits for it, which a copy may still be filling."""
    if device not in devices().values():
        raise ValueError(f"`{name}` is on the device {device}, not on the CPU or CUDA")
    capsule = dlpack.capsule_of(array, compute_stream(device.local_hardware_id))
    return dlpack.unpack(capsule, name).buffer


@dataclass(slots=True)
class Export:
    """Memory that the compute stream writes, for `from_dlpack`."""

    buffer: Buffer

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.buffer.device

    def __dlpack__(
        self, *, stream: int | None = None, max_version: tuple[int, int] | None = None, **_: object
    ) -> object:
        open_gpu(self.buffer.device).order(compute_stream(self.buffer.device), stream or 0)
        return dlpack.pack(self.buffer, False, self.__dlpack_device__(), max_version)
