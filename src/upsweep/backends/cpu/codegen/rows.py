"""The loop of kernels that take one row at a time: threads claim batches of whole rows."""

from array import array
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.codegen.emitter import Word
from upsweep.backends.cpu.codegen.views import ViewEmitter
from upsweep.backends.cpu.runtime import pool


class RowKernel(NamedTuple):
    run: Callable[[int, int, int], int]

    def launch(
        self,
        rows: int,
        width: int,
        slots: tuple[int, ...],
        prepare: Callable[[slice], None] | None = None,
    ) -> None:
        """The thread that has a batch first gives it to `prepare`."""
        frame, batch = array("q", slots), max(1, tuning.ROW_BATCH // width)

        def run_batch(first: int) -> None:
            stop = min(first + batch, rows)
            if prepare:
                prepare(slice(first, stop))
            self.run(frame.buffer_info()[0], first, stop)

        pool.each(run_batch, range(0, rows, batch), pool.threads_for(rows * width))


class RowEmitter(ViewEmitter):
    """Builds a kernel: bind the views, then loop over `rows`."""

    def __init__(self) -> None:
        super().__init__(parameters=3)

    def rows(self) -> AbstractContextManager[Word]:
        return self.loop(*self.arguments[1:])

    def compile(self) -> RowKernel:
        return RowKernel(self.finish())
