"""The pool of Python threads, for steps that need Python. Kernels have codegen/team.py.

A caller works on its own job and queues it for the pool too. It never waits for a worker that has
not begun, so concurrent callers cannot starve each other, and a pool without threads (after
`fork`, or at shutdown) is only slower.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import TypeVar

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.runtime.threads import recent_num_threads

Task = TypeVar("Task")

_in_a_job = ContextVar("upsweep.in_a_job", default=False)
is_in_a_job = _in_a_job.get
"""Whether this thread is one of several that share a job, and so should ask for no more."""


class _Job:
    def __init__(self, step: Callable[[], object]) -> None:
        self.step: Callable[[], object] | None = step
        self.failure: BaseException | None = None

    def work(self) -> None:
        _in_a_job.set(True)
        while (step := self.step) and step():
            pass

    def help(self, lock: threading.Lock) -> None:
        """A worker holds its lock while it works, so that the caller can wait for it."""
        with lock:
            try:
                self.work()
            except BaseException as failure:
                self.failure, self.step = failure, None


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._queue: SimpleQueue[tuple[_Job, threading.Lock]] = SimpleQueue()
        self._growing = threading.Lock()
        self._size = 0

    def submit(self, job: _Job, locks: list[threading.Lock]) -> None:
        if self._size < len(locks):
            self._grow(len(locks))
        for lock in locks[: self._size]:
            self._queue.put((job, lock))

    def _grow(self, size: int) -> None:
        with self._growing:
            while self._size < size:
                try:
                    threading.Thread(target=self._serve, name="upsweep", daemon=True).start()
                except RuntimeError:  # the system has no more, or Python is shutting down
                    return
                self._size += 1

    def _serve(self) -> None:
        while True:
            _Job.help(*self._queue.get())


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def threads_for(items: int) -> int:
    """How many threads are worth waking for a pass over `items`."""
    if items < tuning.PARALLEL_FROM:
        return 1
    return min(recent_num_threads(), 1 + items // tuning.PARALLEL_FROM)


def share(step: Callable[[], object], threads: int) -> None:
    """Call `step` over and over, on up to `threads` threads, until it finds nothing left to claim.

    However this ends, no step is running by then, so the caller may free what the steps use.
    """
    if threads < 2:
        while step():
            pass
        return
    job = _Job(step)
    locks = [threading.Lock() for _ in range(threads - 1)]
    try:
        _pool.submit(job, locks)
        copy_context().run(job.work)
    finally:
        job.step = None
        try:
            _wait_for_workers(locks)
        finally:  # Ctrl-C may strike before the wait has begun
            _wait_for_workers(locks)
    if job.failure:
        raise job.failure


def each(function: Callable[[Task], object], tasks: Iterable[Task], threads: int) -> None:
    """Call `function` on every task, starting them in order."""
    waiting = deque(tasks)

    def step() -> bool:
        try:
            task = waiting.popleft()
        except IndexError:
            return False
        function(task)
        return True

    share(step, min(threads, len(waiting)))


def _wait_for_workers(locks: list[threading.Lock]) -> None:
    """Hold back Ctrl-C, or whatever a signal handler raises, until the workers have left."""
    interruption = None
    while locks:
        try:
            with locks[-1]:
                locks.pop()
        except BaseException as raised:
            interruption = raised
    if interruption:
        raise interruption
