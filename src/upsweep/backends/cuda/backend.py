"""The core operations on a GPU, for one call."""

from upsweep.arrays.buffer import Buffer
from upsweep.cuda.compact import compact, compact_and_pad
from upsweep.cuda.fold_segments import fold_columns, fold_segments
from upsweep.cuda.merge import merge
from upsweep.cuda.merge_sort import merge_sort
from upsweep.cuda.peaks import peaks
from upsweep.cuda.queue import Queue
from upsweep.cuda.reduce import reduce
from upsweep.cuda.runs import reduce_runs, scan_runs
from upsweep.cuda.runtime import opened
from upsweep.cuda.runtime.device import Inbox
from upsweep.cuda.scan import scan
from upsweep.cuda.search import search
from upsweep.cuda.sort import sort
from upsweep.cuda.sort_segments import sort_segments
from upsweep.cuda.tally import tally
from upsweep.cuda.top_few import top_few
from upsweep.cuda.topk import topk
from upsweep.cuda.total_rows import total_few_rows, total_rows
from upsweep.cuda.transform import transform
from upsweep.expr.errors import decode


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
