"""The core operations on the CPU. Each has finished by the time it returns."""

import ctypes
import threading
from typing import Self

import numpy as np

from upsweep.backends.base import BaseBackend
from upsweep.backends.cpu.compact import compact
from upsweep.backends.cpu.group_maxima import group_maxima
from upsweep.backends.cpu.histogram import histogram
from upsweep.backends.cpu.merge import merge
from upsweep.backends.cpu.merge_sort import merge_sort
from upsweep.backends.cpu.reduce import reduce
from upsweep.backends.cpu.runtime.memory import int64_at, live
from upsweep.backends.cpu.scan import scan
from upsweep.backends.cpu.scan_columns import scan_columns
from upsweep.backends.cpu.scan_segments import scan_segments
from upsweep.backends.cpu.scatter import scatter
from upsweep.backends.cpu.search.dispatch import search
from upsweep.backends.cpu.sort.dispatch import sort
from upsweep.backends.cpu.sort.segments import sort_segments
from upsweep.backends.cpu.topk import topk
from upsweep.backends.cpu.transform import transform
from upsweep.expr.lambdas import fused
from upsweep.ir import access
from upsweep.ir.access import POSITIONS, Length, View
from upsweep.ir.buffer import Buffer
from upsweep.ir.dtypes import INT64
from upsweep.ir.errors import CLAIMED, RECORD_WORDS, decode
from upsweep.ir.forms import Dense


class _ErrorRecord(threading.local):
    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * RECORD_WORDS)()


_COUNTER = Dense(INT64, False)
_record = _ErrorRecord()


class CpuBackend(BaseBackend):
    """Any number of threads may share one."""

    compact = staticmethod(compact)
    group_maxima = staticmethod(group_maxima)
    histogram = staticmethod(histogram)
    merge = staticmethod(merge)
    merge_sort = staticmethod(merge_sort)
    reduce = staticmethod(reduce)
    scan = staticmethod(scan)
    scan_columns = staticmethod(scan_columns)
    scan_segments = staticmethod(scan_segments)
    scatter = staticmethod(scatter)
    search = staticmethod(search)
    sort = staticmethod(sort)
    sort_segments = staticmethod(sort_segments)
    topk = staticmethod(topk)

    gpu = None

    @property
    def cpu(self) -> Self:
        return self

    def transform(self, source: View, out: View, length: Length) -> None:
        transform(source, out, live(length))

    def compact_and_pad(
        self, source: View, out: View, limit: int, count: View, padding: View, length: Length
    ) -> None:
        kept = ctypes.c_int64()
        counter = View(_COUNTER, (ctypes.addressof(kept),))
        compact(source, out, limit, None, counter, length)
        transform(counter, count, 1)
        if kept.value < limit:
            slots = fused(np.add, POSITIONS, kept.value)
            transform(slots, access.gathered(padding, slots), limit - kept.value)

    def read(self, buffer: Buffer) -> int:
        return int64_at(buffer.address).value

    def error_record(self) -> int:
        """The address of the calling thread's error record."""
        return ctypes.addressof(_record.words)

    def raise_errors(self) -> None:
        """Raise the first error in the data since the calling thread last asked, if any."""
        words = _record.words
        if words[CLAIMED]:
            _, what, value, bound = words[:]
            words[:] = [0] * RECORD_WORDS
            raise decode(what, value, bound)
