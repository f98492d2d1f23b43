"""GPU arrays of libraries without an adapter, through DLPack or the CUDA array interface."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from upsweep.interop import dlpack
from upsweep.interop.numpy import exports_a_copy
from upsweep.ir.buffer import HOST, LEGACY_STREAM, PER_THREAD_STREAM, Buffer, row_major_strides
from upsweep.memory import streams
from upsweep.memory.storage import Producer, StreamProducer

if TYPE_CHECKING:
    from upsweep.backends.cuda.runtime.device import Device

_UNORDERED = -1  # DLPack's stream for "do not synchronise"


class Borrowed(NamedTuple):
    """Memory that another library owns."""

    buffer: Buffer
    memory: str
    producer: Producer | None = None
    readonly: bool = False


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


def from_dlpack(
    source: Any, name: str, stream: int = _UNORDERED, copy: bool | None = None
) -> Borrowed:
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
    return Borrowed(buffer, memory, _DLPackProducer(source), readonly)


def from_interface(source: Any, name: str) -> Borrowed:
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
    return Borrowed(buffer, "managed" if memory == "managed" else "device", producer, readonly)
