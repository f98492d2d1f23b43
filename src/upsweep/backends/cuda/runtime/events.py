"""Events, which the host can query without waiting. Make them with the GPU's context current."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Hashable

from cuda.bindings import driver

from upsweep.backends.cuda.runtime.calls import ContextGuard, call, is_capturing, raw_stream
from upsweep.ir.buffer import PER_THREAD_STREAM

_FLAGS = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING


class _ThisThread(threading.local):
    """A new thread may get the ident of one that has ended, but not its stream."""

    def __init__(self) -> None:
        self.token = object()


_thread = _ThisThread()


def timeline_of(context: int, stream: int) -> Hashable:
    return context, stream, stream == PER_THREAD_STREAM and _thread.token


class StreamEvent:
    is_graph = False
    _event = None
    _is_complete = False

    def __init__(self, context: int, stream: int) -> None:
        self.timeline = timeline_of(context, stream)
        self._context, self._process = context, os.getpid()
        self._event = call(driver.cuEventCreate, _FLAGS)
        call(driver.cuEventRecord, self._event, raw_stream(stream))

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._event is not None and not exiting() and self._process == os.getpid():
            driver.cuEventDestroy(self._event)

    def is_complete(self) -> bool:
        if not self._is_complete:
            with ContextGuard(self._context):
                (status,) = driver.cuEventQuery(self._event)
            self._is_complete = status != driver.CUresult.CUDA_ERROR_NOT_READY
        return self._is_complete

    def precede(self, context: int, stream: int) -> None:
        # Only the legacy stream's handle can never have passed to another stream.
        if self._is_complete or (not stream and self.timeline == timeline_of(context, stream)):
            return
        with ContextGuard(context):
            if is_capturing(stream):
                self.wait()
            else:
                call(driver.cuStreamWaitEvent, raw_stream(stream), self._event, 0)

    def wait(self) -> None:
        with ContextGuard(self._context):
            call(driver.cuEventSynchronize, self._event)
        self._is_complete = True


# The driver announces a graph's end on a thread of its own, where Python code could deadlock or
# outlive the interpreter. Releasing one of Python's raw locks needs neither the GIL nor Python.
_python = ctypes.pythonapi
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", _python))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", _python))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", _python)
)
_RELEASE = ctypes.cast(_python.PyThread_release_lock, ctypes.c_void_p).value


class GraphLifetime:
    """Complete once the graph being captured and all made from it are destroyed, and have run."""

    is_graph = True
    _lock = 0
    _has_ended = False

    def __init__(self, context: int, stream: int) -> None:
        self._context = context
        status, _, capture, graph, *_ = driver.cuStreamGetCaptureInfo(raw_stream(stream))
        self.timeline = int(capture or 0)
        if status or not int(graph or 0):  # a spoilt capture, which will never run
            return
        self._lock = _new_lock()
        _acquire(self._lock, 0)
        no_wait = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        token = call(driver.cuUserObjectCreate, self._lock, driver.CUhostFn(_RELEASE), 1, no_wait)
        move = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        call(driver.cuGraphRetainUserObject, graph, token, 1, move)

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._lock and not exiting() and self.is_complete():  # no thread can be asking now
            _free_lock(self._lock)

    def is_complete(self) -> bool:
        if not self._has_ended and (not self._lock or _acquire(self._lock, 0)):
            self._has_ended = True
        return self._has_ended

    def wait(self) -> None:
        with ContextGuard(self._context):
            call(driver.cuCtxSynchronize)
