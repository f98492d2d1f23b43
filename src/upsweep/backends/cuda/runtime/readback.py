"""Pinned memory in which the device leaves a few bytes for the host."""

import ctypes

from cuda.bindings import driver

from upsweep.backends.cuda.runtime.calls import ContextGuard, call


class PinnedReadback:
    """Made with the GPU's context current. Once read, it goes back among the `idle` ones.

    One that is never read is never used again, because a kernel may still write to it.
    """

    __slots__ = ("_context", "_event", "_idle", "_is_sealed", "address", "stream")

    stream: driver.CUstream

    def __init__(self, context: int, address: int, idle: list["PinnedReadback"]) -> None:
        self.address, self._context, self._idle = address, context, idle
        self._event = call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self._is_sealed = False

    def seal(self) -> None:
        with ContextGuard(self._context):
            call(driver.cuEventRecord, self._event, self.stream)
        self._is_sealed = True

    def read(self, size: int) -> bytes:
        with ContextGuard(self._context):
            if self._is_sealed:
                call(driver.cuEventSynchronize, self._event)
            else:
                call(driver.cuStreamSynchronize, self.stream)
        content, self._is_sealed = ctypes.string_at(self.address, size), False
        self._idle.append(self)
        return content
