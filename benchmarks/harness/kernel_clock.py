"""Times the CPU back end's kernels where they run, inside ordinary calls.

A kernel is a function that the back end compiled, or one of NumPy's sorts or partitions. Run again
by itself, a sort would meet sorted data, so each is timed in place.
"""

import statistics
import sys
from collections.abc import Callable, Sequence
from time import perf_counter
from types import FrameType
from typing import Any

import numpy as np

from upsweep.backends.cpu.codegen import launcher
from upsweep.backends.cpu.codegen.emitter import Emitter
from upsweep.backends.cpu.runtime import compiler

NUMPY_KERNELS = {"sort", "argsort", "partition", "argpartition"}
LOOPS = 21


class KernelClock:
    """Make one in a new process, before any kernel is loaded. It slows that process for good."""

    def __init__(self) -> None:
        self._seconds, self._count, self._start = 0.0, 0, 0.0
        callable_at, launch = compiler.callable_at, launcher.launch_function()
        emitter = Emitter(parameters=0)
        emitter.returns(0)
        idle = compiler.from_module(emitter.module)

        def timed_callable_at(address: int, parameters: int) -> Callable[..., Any]:
            return self._timing(callable_at(address, parameters), callable_at(idle, parameters), ())

        timed_launch = self._timing(launch, launch, (idle,))
        vars(compiler).update(callable_at=timed_callable_at)
        vars(launcher).update(launch_function=lambda: timed_launch)

    def measure(self, calls: Sequence[Callable[[], Any]]) -> tuple[float, float]:
        """The seconds that a call spends in kernels, and how many it runs."""
        native, count = self._median(calls, None)
        # Watching NumPy slows everything, so it has loops of its own.
        sorting, sorts = self._median(calls, self._watch)
        return native + sorting, count + sorts

    def _median(self, calls: Sequence[Callable[[], Any]], watch: Any) -> tuple[float, float]:
        loops = []
        sys.setprofile(watch)
        try:
            for _ in range(LOOPS):
                self._seconds, self._count = 0.0, 0
                for call in calls:
                    call()
                loops.append((self._seconds / len(calls), self._count / len(calls)))
        finally:
            sys.setprofile(None)
        return statistics.median_low(loops)

    def _timing(
        self, kernel: Callable[..., Any], idle: Callable[..., Any], instead: tuple[int, ...]
    ) -> Callable[..., Any]:
        """Less the time of an idle function, so that the way in from Python is overhead.

        That is given some first arguments `instead`.
        """

        def timed(*arguments: Any) -> Any:
            if sys.getprofile():
                return kernel(*arguments)
            others = instead + arguments[len(instead) :]
            idle(*others)  # brings that way's own code into the cache
            start = perf_counter()
            result = kernel(*arguments)
            middle = perf_counter()
            idle(*others)
            end = perf_counter()
            self._seconds += (middle - start) - (end - middle)
            self._count += 1
            return result

        return timed

    def _watch(self, _: FrameType, event: str, function: Any) -> None:
        now = perf_counter()
        if (
            event.startswith("c_")
            and function.__name__ in NUMPY_KERNELS
            and isinstance(function.__self__, np.ndarray)
        ):
            if event == "c_call":
                self._start = perf_counter()
            else:
                self._seconds += now - self._start
                self._count += 1
