"""The kernels of a sort for one combination of types, each compiled when a size first needs it."""

from concurrent import futures
from functools import cached_property
from typing import NamedTuple

from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Kernel, KernelSource
from upsweep.backends.cuda.sort.entries import EntryOptions, SortEntries
from upsweep.backends.cuda.tuning import PassShape, items_within

RADIX = 256
PLAN_BYTES = 57 * 1024  # at least the SortPlan of include/sort/plan.cuh
# The finish compares a key with the others in its bin. These limits are on how many those are.
_DUPLICATES_FOR_PASS = 6  # that cost as much as one radix pass
_DUPLICATE_LIMIT = 48  # however many passes it spares
_CLUSTER_LIMIT = 8  # distinct keys, beyond which one more pass comes first
_EVEN_LIMIT = 24  # beyond which it tries the costlier BinsByRun
_COMPARISON_LIMIT = 96  # beyond which it falls back on a radix sort
_UNEQUAL_LIMIT = 4  # samples that may differ from others with their prefix, in a sort by prefixes


class LargeSort(NamedTuple):
    """The steps of include/sort/plan.cuh. Keys of few digits have no finish."""

    sample: Kernel
    histogram: Kernel
    radix_pass: Kernel
    chunks: Kernel | None = None
    finish: Kernel | None = None


class SortKernels(SortEntries):
    def __init__(self, is_short: bool, *entries: *EntryOptions) -> None:
        super().__init__(*entries)
        short = self._table.short_wide_pass if self.key_size > 4 else self._table.short_pass
        self._pass = short if is_short else self._table.passes[self._entry_size]
        self._finish = self._table.finishes[self._entry_size]
        self._histogram = self._table.sort_histogram
        self._histogram_items = items_within(self._histogram, max(2, self.key_size), most=32)

        # In a short sort of 32 bits, finishing takes longer than the passes that it spares.
        self._may_finish = self.key_size > (4 if is_short else 2)
        self._one_block_kernels: dict[PassShape, Kernel] = {}
        self.tile_size = self._pass.threads * self._pass.items
        self.histogram_tile_size = self._histogram.threads * self._histogram_items
        self._chunk_capacity = self._finish.threads * self._finish.spread_items
        # The slack is for the start of a chunk's first run, which lies before the stride.
        self.chunk_stride = self._chunk_capacity * 4 // 5
        self._copy_items = items_within(self._table.sort_copy, 8, most=32)
        self.copy_tile_size = self._table.sort_copy.threads * self._copy_items

    def one_block(self, capacity: int) -> Kernel | None:
        """The kernel that sorts so many items alone, if there is one."""
        for shape in self._table.one_block_sorts:
            if capacity <= shape.threads * shape.items:
                if shape not in self._one_block_kernels:
                    tuning, operands = shape._asdict(), (self._input, self._output)
                    source = kernel_source("SortSmall", tuning, operands, "length", self._order)
                    self._one_block_kernels[shape] = self._device.load(source)
                return self._one_block_kernels[shape]
        return None

    @cached_property
    def large(self) -> LargeSort:
        sources = [self._sample_source(), self._histogram_source(), self._pass_source()]
        if self._may_finish:
            sources += [self._chunks_source(), self._finish_source()]
        try:
            with futures.ThreadPoolExecutor(len(sources)) as compilers:
                kernels = compilers.map(self._device.load, sources)
        except RuntimeError:  # there are no executors once the main thread has ended
            kernels = map(self._device.load, sources)
        return LargeSort(*kernels)

    def _sample_source(self) -> KernelSource:
        tuning = {
            "threads": self._table.sample_threads,
            "occupancy": 1,
            "items": self._table.samples_each,
            "may_finish": self._may_finish,
            "plan_bytes": PLAN_BYTES,
            "moves_samples": self._table.moves_samples,
            "run_limit": self._chunk_capacity // 2,
            "duplicates_for_pass": _DUPLICATES_FOR_PASS,
            "duplicate_limit": _DUPLICATE_LIMIT,
            "cluster_limit": _CLUSTER_LIMIT,
            "unequal_limit": _UNEQUAL_LIMIT,
            "copies_in_four_digits": self._table.copies_in_four_digits,
        }
        members = "length plan_address second_address"
        return kernel_source("SortSample", tuning, (self._keys,), members, self._order)

    def _histogram_source(self) -> KernelSource:
        tuning = self._histogram._asdict() | {"items": self._histogram_items}
        members = "plan_address second_address status_address status_bytes"
        return kernel_source("SortHistogram", tuning, (self._keys,), members, self._order)

    def _pass_source(self) -> KernelSource:
        # Narrowed words let a tile hold more entries, though each also needs a digit.
        narrow_items = self._pass.items * (9 + self._payload_size) // (5 + self._payload_size)
        tuning = self._pass._asdict() | {
            "offset_bytes": self.offset_size,
            "narrow_items": narrow_items,
            "prefetch_bytes": self._table.prefetch_bytes,
        }
        members = "plan_address status_address scratch spare"
        return kernel_source("SortPass", tuning, (self._input, self._output), members, self._order)

    def _chunks_source(self) -> KernelSource:
        tuning = self._table.sort_copy._asdict()
        tuning |= {"items": self._copy_items, "stride": self.chunk_stride}
        members = "plan_address second_address scratch chunks_address longest"
        return kernel_source("SortChunks", tuning, (self._output,), members, self._order)

    def _finish_source(self) -> KernelSource:
        tuning = self._finish._asdict() | {
            "stride": self.chunk_stride,
            "even_limit": _EVEN_LIMIT,
            "comparison_limit": _COMPARISON_LIMIT,
            # The fallback's tile is kept small, so that it sets neither registers nor memory.
            "items": max(1, self._finish.spread_items // 3),
            "ballot_every": 1,
        }
        members = "plan_address second_address scratch spare chunks_address"
        return kernel_source("SortFinish", tuning, (self._output,), members, self._order)
