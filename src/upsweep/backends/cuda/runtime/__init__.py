"""Compiling, caching and launching: the only code that touches NVIDIA's libraries."""

import atexit
import contextlib
import os
import threading
import warnings
from functools import cache
from types import ModuleType

from upsweep.backends.cuda.runtime.device import Device
from upsweep.backends.cuda.runtime.installation import CudaError, require_extra

__all__ = ["CudaError", "current_ordinal", "locate", "open_device", "opened"]

opened: dict[int, Device] = {}
"""The GPUs in use, by ordinal."""

_opening = threading.Lock()


def open_device(ordinal: int) -> Device:
    """The one object for a GPU. Raises `CudaError`, saying what to install, if it cannot run."""
    device = opened.get(ordinal)
    if device is None:
        with _opening:
            if ordinal not in opened:
                require_extra()
                from upsweep.backends.cuda.runtime.gpu import Gpu

                opened[ordinal] = Gpu(ordinal)
                if hasattr(os, "register_at_fork"):
                    # A child cannot use its parent's context, nor even read its pinned memory.
                    os.register_at_fork(after_in_child=lambda: opened.pop(ordinal, None))
            device = opened[ordinal]
    return device


def current_ordinal() -> int:
    """The GPU that this thread has chosen through any library, or else the first."""
    ordinal: int = _started().current_ordinal()
    return ordinal


def locate(address: int) -> tuple[str, int]:
    """The kind of memory at an address, and its GPU."""
    place: tuple[str, int] = _started().locate(address)
    return place


@cache
def _started() -> ModuleType:
    require_extra()
    from upsweep.backends.cuda.runtime import gpu, memory

    if not gpu.device_count():
        raise CudaError("The NVIDIA driver sees no GPU: check CUDA_VISIBLE_DEVICES.")
    return memory


@atexit.register
def _warn_of_unread_errors() -> None:
    for device in list(opened.values()):
        with contextlib.suppress(CudaError):  # a lost context is its owner's to report
            device.synchronize()
        while raised := device.take_error(None):
            from upsweep.ir.errors import decode

            warnings.warn(
                f"an error on the GPU was never raised: {decode(*raised)}; "
                "call upsweep.synchronize() to raise such errors in time",
                RuntimeWarning,
                stacklevel=1,
            )
