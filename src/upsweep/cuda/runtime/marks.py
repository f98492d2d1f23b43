"""Points that the host can ask about without waiting. Make them with the GPU's context current."""

import ctypes
import threading

from cuda.bindings import driver

from upsweep.arrays.buffer import PER_THREAD_STREAM
from upsweep.cuda.runtime.calls import call, unseen_by_captures

_FLAGS = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING


class Event:
    _event = None

    def __init__(self, context: int, stream: int) -> None:
        self.line = context, stream, stream == PER_THREAD_STREAM and threading.get_ident()
        self._destroy = driver.cuEventDestroy  # the module may be gone at exit
        self._event = call(driver.cuEventCreate, _FLAGS)
        call(driver.cuEventRecord, self._event, stream)

    def __del__(self) -> None:
        if self._event is not None:
            self._destroy(self._event)

    def is_passed(self) -> bool:
        with unseen_by_captures():
            (status,) = driver.cuEventQuery(self._event)
        return bool(status != driver.CUresult.CUDA_ERROR_NOT_READY)


# The driver announces a graph's end on a thread of its own, where Python code could deadlock or
# outlive the interpreter. Releasing one of Python's raw locks needs neither the GIL nor Python.
_python = ctypes.pythonapi
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", _python))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", _python))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", _python)
)
_RELEASE = ctypes.cast(_python.PyThread_release_lock, ctypes.c_void_p).value


class GraphLife:
    """Passed once the graph being captured and all made from it are destroyed, and have run."""

    def __init__(self, stream: int) -> None:
        status, _, capture, graph, *_ = driver.cuStreamGetCaptureInfo(stream)
        self.line = int(capture or 0)
        self._lock = 0
        if status or not int(graph or 0):  # a spoilt capture, which will never run
            return
        self._lock = _new_lock()
        _acquire(self._lock, 0)
        no_wait = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        token = call(driver.cuUserObjectCreate, self._lock, driver.CUhostFn(_RELEASE), 1, no_wait)
        move = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        call(driver.cuGraphRetainUserObject, graph, token, 1, move)

    def is_passed(self) -> bool:
        if self._lock and _acquire(self._lock, 0):
            _free_lock(self._lock)
            self._lock = 0
        return not self._lock
