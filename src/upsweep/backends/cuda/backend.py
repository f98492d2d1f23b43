"""The core operations on a GPU, for one call."""

from typing import Self

from upsweep.backends.cuda.compact import compact, compact_and_pad
from upsweep.backends.cuda.histogram import histogram, histogram_few
from upsweep.backends.cuda.merge import merge, merge_sort
from upsweep.backends.cuda.partition import partition_few
from upsweep.backends.cuda.picks import dot_picks, spread_rows, sum_picks
from upsweep.backends.cuda.reduce import reduce
from upsweep.backends.cuda.reduce_rows import reduce_few_segments, reduce_rows, reduce_segments
from upsweep.backends.cuda.runs import reduce_runs, scan_runs
from upsweep.backends.cuda.runtime import opened
from upsweep.backends.cuda.runtime.device import Readbacks
from upsweep.backends.cuda.runtime.queue import Queue
from upsweep.backends.cuda.sample import sample
from upsweep.backends.cuda.scan import scan, scan_columns, scan_segments
from upsweep.backends.cuda.scan_whole import scan_whole
from upsweep.backends.cuda.scatter import (
    scatter_atomic,
    scatter_few,
    scatter_groups,
    scatter_least,
    scatter_sum,
)
from upsweep.backends.cuda.search import search
from upsweep.backends.cuda.sort.dispatch import sort
from upsweep.backends.cuda.sort.segments import sort_segments
from upsweep.backends.cuda.sums import sum_columns
from upsweep.backends.cuda.tables import lookup, reduce_few_groups
from upsweep.backends.cuda.topk import group_maxima, top_few, top_segments, topk
from upsweep.backends.cuda.transform import transform
from upsweep.backends.cuda.tuning import table_for
from upsweep.ir.access import DENSE, Length, View, stored
from upsweep.ir.backend import Limits, ReadbackBuffer
from upsweep.ir.buffer import Buffer
from upsweep.ir.dtypes import INT64
from upsweep.ir.errors import CaptureError, decode
from upsweep.symbolic.primitives import eager_this_time, effect, query, wait


class CudaBackend(Queue):
    __slots__ = ()

    transform = transform
    group_maxima = group_maxima
    topk = topk
    top_few = top_few
    top_segments = top_segments
    histogram = histogram
    histogram_few = histogram_few
    reduce = reduce
    sample = sample
    scan = scan
    scan_segments = scan_segments
    scan_columns = scan_columns
    sum_columns = sum_columns
    sort_segments = sort_segments
    compact = compact
    compact_and_pad = compact_and_pad
    search = search
    merge = merge
    merge_sort = merge_sort
    sort = sort
    scan_runs = scan_runs
    scan_whole = scan_whole
    reduce_runs = reduce_runs
    reduce_rows = reduce_rows
    reduce_segments = reduce_segments
    reduce_few_segments = reduce_few_segments
    scatter_few = scatter_few
    scatter_groups = scatter_groups
    partition_few = partition_few
    spread_rows = spread_rows
    sum_picks = sum_picks
    dot_picks = dot_picks
    scatter_atomic = scatter_atomic
    scatter_least = scatter_least
    scatter_sum = scatter_sum
    reduce_few_groups = reduce_few_groups
    lookup = lookup

    cpu = None

    @property
    def gpu(self) -> Self:
        return self

    @property
    def limits(self) -> Limits:
        return table_for(self.device.architecture).limits

    def error_record(self) -> int:
        return query(self.device.error_record, self.stream)

    def raise_errors(self) -> None:
        """Raise an error that a kernel has reported by now. It never waits."""
        if query(self.device.has_error):
            eager_this_time("an error in the data is to be raised")
            if raised := self.device.take_error(self.stream):
                raise decode(*raised)

    def readback(self) -> ReadbackBuffer:
        return _ReadbackBuffer(self.device.readbacks, self.stream)

    def read(self, buffer: Buffer) -> int:
        readback = self.readback()
        self.transform(stored(buffer), View(DENSE[INT64][True], (readback.address,)), Length(1))
        return readback.read(False)


class _ReadbackBuffer:
    def __init__(self, readbacks: Readbacks, stream: int) -> None:
        self._readbacks, self._stream = readbacks, stream
        self.address = query(readbacks.address, stream)
        if not self.address:
            raise CaptureError("cannot wait for a stream while it is being captured")
        effect(readbacks.arm, self.address)

    def seal(self) -> None:
        effect(self._readbacks.seal, self.address, self._stream)

    def read(self, to_the_end: bool) -> int:
        return wait(self._readbacks.read, self.address, self._stream, to_the_end)


def synchronize() -> None:
    """Wait for every GPU in use, then raise the first error that a kernel reported."""
    devices = list(opened.values())
    for device in devices:
        device.synchronize()
    for device in devices:
        if raised := device.take_error(None):
            raise decode(*raised)
