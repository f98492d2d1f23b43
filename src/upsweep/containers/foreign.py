"""GPU arrays of libraries without an adapter, through DLPack or the CUDA array interface."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from upsweep.containers.array import Array, array_of
from upsweep.containers.library import LIBRARIES
from upsweep.interop import dlpack
from upsweep.interop.numpy import LIBRARY as NUMPY
from upsweep.interop.numpy import exports_a_copy
from upsweep.ir.buffer import HOST, LEGACY_STREAM, PER_THREAD_STREAM, Buffer, row_major_strides
from upsweep.memory import streams
from upsweep.memory.storage import Producer, Storage, StreamProducer

if TYPE_CHECKING:
    from upsweep.backends.cuda.runtime.device import Device

_UNORDERED = -1  # DLPack's stream for "do not synchronise"


class _DLPackProducer:
    def __init__(self, source: object) -> None:
        self._source = source

    def before(self, gpu: Device, stream: int) -> None:
        if not gpu.memory.is_capturing(stream):
            # Few producers take a thread's default stream, which follows the legacy one anyway.
            is_default = stream <= PER_THREAD_STREAM
            dlpack.capsule_of(self._source, LEGACY_STREAM if is_default else stream)

    def after(self, gpu: Device, stream: int) -> None:
        pass


def wrap_buffer(
    buffer: Buffer, memory: str, producer: Producer | None, readonly: bool = False
) -> Array:
    """An array over the memory of the buffer's owner."""
    storage = Storage(memory, buffer.device, buffer.owner, LIBRARIES[memory], producer)
    return array_of(replace(buffer, owner=None, storage=storage), readonly)


def describe(source: object, name: str, writing: bool) -> Buffer:
    if hasattr(source, "__dlpack__") and hasattr(source, "__dlpack_device__"):
        array = from_dlpack(source, name, copy=False if writing else None)
    else:
        array = _from_interface(source, name)
    library = LIBRARIES[array.memory]
    return library.describe_target(array, name) if writing else library.describe(array, name)


def from_dlpack(
    source: Any, name: str, stream: int = _UNORDERED, copy: bool | None = None
) -> Array:
    """The producer is told of a call's stream later, when that is known."""
    kind = int(source.__dlpack_device__()[0])
    if kind not in (dlpack.CUDA, dlpack.MANAGED):
        raise ValueError(f"`{name}` is on DLPack's device type {kind}, not on the CPU or CUDA")
    try:
        capsule = dlpack.capsule_of(source, stream, copy)
    except (BufferError, RuntimeError, ValueError):
        capsule = dlpack.capsule_of(source, None)
        if copy is False:  # it does export something, so the stream or the copy was the obstacle
            try:
                capsule = dlpack.capsule_of(source, None, copy)
            except (BufferError, RuntimeError, ValueError) as error:
                raise exports_a_copy(name) from error
    buffer, kind, readonly = dlpack.unpack(capsule, name)
    memory = "managed" if kind == dlpack.MANAGED else "device"
    return wrap_buffer(buffer, memory, _DLPackProducer(source), readonly)


def _from_interface(source: Any, name: str) -> Array:
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"`{name}` has a mask, which would be ignored: fill or drop those items")
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    if dtype.kind == "V" and interface.get("descr"):
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    strides = tuple(map(int, interface.get("strides") or row_major_strides(shape, dtype.itemsize)))
    address, readonly = interface["data"]
    if 0 in shape and not address:
        memory, device = "device", streams.current_ordinal()
    else:
        memory, device = streams.locate(address)
    if device == HOST:
        raise ValueError(f"`{name}` has a CUDA array interface, but no GPU knows its address")
    producer = StreamProducer(lambda: source.__cuda_array_interface__.get("stream"))
    buffer = Buffer(address, shape, strides, dtype, device, source)
    # Pinned memory with a CUDA array interface is treated as device memory.
    return wrap_buffer(buffer, "managed" if memory == "managed" else "device", producer, readonly)


NUMPY.describe_on_gpu = describe
