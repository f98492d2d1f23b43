"""The core operations on the CPU. Each has finished by the time it returns."""

import ctypes
import threading
from collections.abc import Callable
from typing import Self, TypeVar, cast

from upsweep.backends.base import BaseBackend
from upsweep.backends.cpu.compact import compact, compact_and_pad
from upsweep.backends.cpu.group_maxima import group_maxima
from upsweep.backends.cpu.groups.dispatch import reduce_groups
from upsweep.backends.cpu.groups.lookup import lookup
from upsweep.backends.cpu.histogram import histogram
from upsweep.backends.cpu.merge import merge
from upsweep.backends.cpu.merge_sort import merge_sort
from upsweep.backends.cpu.reduce import reduce
from upsweep.backends.cpu.runtime.memory import int64_at, live
from upsweep.backends.cpu.sample import sample
from upsweep.backends.cpu.scan import scan
from upsweep.backends.cpu.scan_columns import scan_columns
from upsweep.backends.cpu.scan_segments import scan_segments
from upsweep.backends.cpu.scatter import scatter
from upsweep.backends.cpu.search.dispatch import search
from upsweep.backends.cpu.sort.dispatch import sort
from upsweep.backends.cpu.sort.segments import sort_segments
from upsweep.backends.cpu.spread import spread
from upsweep.backends.cpu.sum_columns import sum_columns
from upsweep.backends.cpu.top_segments import top_segments
from upsweep.backends.cpu.topk import topk
from upsweep.backends.cpu.transform import transform
from upsweep.ir.access import Length, View
from upsweep.ir.buffer import Buffer
from upsweep.ir.errors import CLAIMED, RECORD_WORDS, decode
from upsweep.ir.segments import Segments
from upsweep.symbolic.primitives import can_wait, effect, query, wait

Operation = TypeVar("Operation", bound=Callable[..., None])


class _ErrorRecord(threading.local):
    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * RECORD_WORDS)()
        self.address = ctypes.addressof(self.words)


_record = _ErrorRecord()


def _error_record() -> int:
    return _record.address


def _discard_errors() -> None:
    if _record.words[CLAIMED]:
        _record.words[:] = [0] * RECORD_WORDS


def _raise_errors() -> None:
    words = _record.words
    if words[CLAIMED]:
        _, what, value, bound = words[:]
        words[:] = [0] * RECORD_WORDS
        raise decode(what, value, bound)


def _transform(source: View, out: View, length: Length) -> None:
    transform(source, out, live(length))


def _is_read(argument: object) -> bool:
    """Whether the host reads a length of this argument's from memory."""
    if isinstance(argument, Length):
        return argument.live is not None
    return isinstance(argument, Segments) and not argument.uniform


def _recordable(operation: Operation, waits: bool = False) -> Operation:
    """A plan makes an operation's launches itself, unless it is too late to wait for a length.

    Where host code uses threads or looks at the data, it is itself an `effect`.
    """

    def run(*arguments: object) -> None:
        if can_wait() or not (waits or any(map(_is_read, arguments))):
            operation(*arguments)
        else:
            effect(operation, *arguments)

    return cast(Operation, run)


class CpuBackend(BaseBackend):
    """Any number of threads may share one."""

    compact = staticmethod(_recordable(compact))
    compact_and_pad = staticmethod(_recordable(compact_and_pad))
    group_maxima = staticmethod(_recordable(group_maxima))
    histogram = staticmethod(_recordable(histogram))
    lookup = staticmethod(_recordable(lookup))
    merge = staticmethod(_recordable(merge))
    merge_sort = staticmethod(_recordable(merge_sort))
    reduce = staticmethod(_recordable(reduce))
    reduce_groups = staticmethod(_recordable(reduce_groups, waits=True))
    sample = staticmethod(_recordable(sample))
    scan = staticmethod(_recordable(scan))
    scan_columns = staticmethod(_recordable(scan_columns))
    scan_segments = staticmethod(_recordable(scan_segments))
    scatter = staticmethod(_recordable(scatter))
    search = staticmethod(_recordable(search))
    sort = staticmethod(_recordable(sort))
    sort_segments = staticmethod(_recordable(sort_segments))
    spread = staticmethod(_recordable(spread))
    sum_columns = staticmethod(_recordable(sum_columns))
    top_segments = staticmethod(top_segments)
    topk = staticmethod(_recordable(topk))
    transform = staticmethod(_recordable(_transform))

    gpu = None

    @property
    def cpu(self) -> Self:
        return self

    def read(self, buffer: Buffer) -> int:
        return wait(int64_at, buffer.address)

    def error_record(self) -> int:
        """The address of the calling thread's error record."""
        return query(_error_record)

    def discard_errors(self) -> None:
        effect(_discard_errors)

    def raise_errors(self) -> None:
        """Raise the first error in the data since the calling thread last asked, if any."""
        effect(_raise_errors)
