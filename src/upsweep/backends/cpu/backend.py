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
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT64
from upsweep.ir.errors import CLAIMED, RECORD_WORDS, decode
from upsweep.ir.forms import Dense


class _ErrorRecord(threading.local):
    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * RECORD_WORDS)()


_COUNTER = Dense(INT64, False)
_record = _ErrorRecord()
_int64_at = ctypes.c_int64.from_address


class CpuBackend(BaseBackend):
    """Any number of threads may share one."""

    scan_segments = staticmethod(scan_segments)
    scan_columns = staticmethod(scan_columns)
    sort_segments = staticmethod(sort_segments)
    group_maxima = staticmethod(group_maxima)
    topk = staticmethod(topk)

    gpu = None

    @property
    def cpu(self) -> Self:
        return self

    def transform(self, source: View, out: View, length: Length) -> None:
        transform(source, out, self._live(length))

    def histogram(
        self, indices: View, counts: Buffer, firsts: Buffer | None, bins: Length, length: Length
    ) -> None:
        histogram(indices, counts, firsts, self._live(bins), self._live(length))

    def scatter(
        self,
        places: View,
        source: View,
        operator: Function | None,
        target: View,
        length: Length,
        width: int,
    ) -> None:
        scatter(places, source, operator, target, self._live(length), width)

    def reduce(
        self, source: View, operator: Function, init: View | None, out: View, length: Length
    ) -> None:
        reduce(source, operator, init, out, self._live(length))

    def scan(
        self,
        source: View,
        operator: Function,
        init: View | None,
        exclusive: bool,
        out: View,
        length: Length,
    ) -> None:
        scan(source, operator, init, exclusive, out, self._live(length))

    def compact(
        self, source: View, out: View, limit: int, rejects: View | None, count: View, length: Length
    ) -> None:
        compact(source, out, limit, rejects, count, self._live(length))

    def compact_and_pad(
        self, source: View, out: View, limit: int, count: View, padding: View, length: Length
    ) -> None:
        kept = ctypes.c_int64()
        counter = View(_COUNTER, (ctypes.addressof(kept),))
        compact(source, out, limit, None, counter, self._live(length))
        transform(counter, count, 1)
        if kept.value < limit:
            slots = fused(np.add, POSITIONS, kept.value)
            transform(slots, access.gathered(padding, slots), limit - kept.value)

    def search(
        self,
        haystack: View,
        extent: Length,
        needles: View,
        ranges: View | None,
        before: Function,
        out: View,
        length: Length,
    ) -> None:
        search(haystack, self._live(extent), needles, ranges, before, out, self._live(length))

    def merge(
        self,
        a: View,
        a_length: Length,
        b: View,
        b_length: Length,
        less: Function,
        out: View,
        faults: tuple[int, ...],
    ) -> None:
        merge(a, self._live(a_length), b, self._live(b_length), less, out, faults)

    def merge_sort(self, source: View, less: Function, out: View, length: Length) -> None:
        merge_sort(source, less, out, self._live(length))

    def sort(
        self,
        keys: View,
        values: View | None,
        descending: bool,
        out_keys: View | None,
        out_values: View | None,
        length: Length,
    ) -> None:
        sort(keys, values, descending, out_keys, out_values, self._live(length))

    def read(self, buffer: Buffer) -> int:
        return _int64_at(buffer.address).value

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

    def _live(self, length: Length) -> int:
        if length.live is None:
            return length.capacity
        return max(0, min(self.read(length.live), length.capacity))
