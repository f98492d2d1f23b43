"""The core operations on a GPU, for one call."""

from upsweep.backends.cuda.compact import compact, compact_and_pad
from upsweep.backends.cuda.group_maxima import peaks
from upsweep.backends.cuda.histogram import tally
from upsweep.backends.cuda.merge import merge
from upsweep.backends.cuda.merge_sort import merge_sort
from upsweep.backends.cuda.reduce import reduce
from upsweep.backends.cuda.reduce_rows import total_few_rows, total_rows
from upsweep.backends.cuda.runs import reduce_runs, scan_runs
from upsweep.backends.cuda.runtime import opened
from upsweep.backends.cuda.runtime.device import Inbox
from upsweep.backends.cuda.runtime.queue import Queue
from upsweep.backends.cuda.scan import scan
from upsweep.backends.cuda.scan_segments import fold_columns, fold_segments
from upsweep.backends.cuda.search import search
from upsweep.backends.cuda.sort.dispatch import sort
from upsweep.backends.cuda.sort.segments import sort_segments
from upsweep.backends.cuda.top_few import top_few
from upsweep.backends.cuda.topk import topk
from upsweep.backends.cuda.transform import transform
from upsweep.ir.buffer import Buffer
from upsweep.ir.errors import decode


class CudaBackend(Queue):
    __slots__ = ()

    transform = transform
    peaks = peaks
    topk = topk
    top_few = top_few
    tally = tally
    scatter = None
    reduce = reduce
    scan = scan
    fold_segments = fold_segments
    fold_columns = fold_columns
    sort_segments = sort_segments
    compact = compact
    compact_and_pad = compact_and_pad
    search = search
    merge = merge
    merge_sort = merge_sort
    sort = sort
    scan_runs = scan_runs
    reduce_runs = reduce_runs
    total_rows = total_rows
    total_few_rows = total_few_rows

    def error_record(self) -> int:
        return self.device.error_record(self.stream)

    def raise_errors(self) -> None:
        """Raise an error that a kernel has reported by now. It never waits."""
        if raised := self.device.take_error(self.stream):
            raise decode(*raised)

    def inbox(self) -> Inbox:
        return self.device.inbox(self.stream)

    def read(self, buffer: Buffer) -> int:
        """Wait for one int64."""
        content = self.device.read(self.stream, buffer.address, 8)
        return int.from_bytes(content, "little", signed=True)


def synchronize() -> None:
    """Wait for every GPU in use, then raise the first error that a kernel reported."""
    devices = list(opened.values())
    for device in devices:
        device.synchronize()
    for device in devices:
        if raised := device.take_error(None):
            raise decode(*raised)
