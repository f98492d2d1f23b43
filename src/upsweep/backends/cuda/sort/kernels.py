"""The kernels of a sort for one combination of types, each compiled when a size first needs it."""

from concurrent import futures
from functools import cached_property
from typing import NamedTuple

from upsweep.backends.cuda.codegen.source import kernel_source
from upsweep.backends.cuda.runtime.device import Device, Kernel, KernelSource
from upsweep.backends.cuda.sort.entries import SortEntries
from upsweep.backends.cuda.tuning import PassShape, items_within, table_for
from upsweep.ir.forms import Form

RADIX = 256
PLAN_BYTES = 33 * 1024  # room for the SortPlan of include/sort/plan.cuh
# The finish compares a key with the others in its bin. These limits are on how many those are.
_DUPLICATES_FOR_PASS = 6  # that cost as much as one radix pass
_DUPLICATE_LIMIT = 48  # however many passes it spares
_BUNCH_LIMIT = 8  # distinct keys, beyond which one more pass comes first
_EVEN_LIMIT = 24  # beyond which it tries its costlier bins
_COMPARISON_LIMIT = 96  # beyond which it falls back on a radix sort


class LargeSort(NamedTuple):
    """The steps of include/sort/plan.cuh. Keys of few digits have no finish."""

    sample: Kernel
    survey: Kernel
    radix_pass: Kernel
    edges: Kernel | None = None
    finish: Kernel | None = None


class SortKernels(SortEntries):
    def __init__(
        self,
        device: Device,
        keys: Form,
        values: Form | None,
        values_are_computed: bool,
        descending: bool,
        out_keys: Form | None,
        out_values: Form | None,
        offset_size: int,
        is_short: bool,
    ) -> None:
        super().__init__(
            keys, values, values_are_computed, descending, out_keys, out_values, offset_size
        )
        self._device, self._table = device, table_for(device.architecture)
        short = self._table.short_wide_pass if self.key_size > 4 else self._table.short_pass
        self._pass = short if is_short else self._table.passes[self._entry_size]
        self._finish = self._table.finishes[self._entry_size]
        self._survey_items = items_within(self._table.survey, max(2, self.key_size), most=32)

        # In a short sort of 32 bits, finishing takes longer than the passes that it spares.
        self._may_finish = self.key_size > (4 if is_short else 2)
        self._one_block_kernels: dict[PassShape, Kernel] = {}
        self.tile_size = self._pass.threads * self._pass.items
        self.survey_tile_size = self._table.survey.threads * self._survey_items
        self._share_capacity = self._finish.threads * self._finish.spread_items
        # A share also takes in the start of its first run, and the slack leaves room for that.
        self.share_stride = self._share_capacity * 4 // 5
        self.edges_threads = 64

    def one_block(self, capacity: int) -> Kernel | None:
        """The kernel that sorts so many items alone, if there is one."""
        for shape in self._table.one_block_sorts:
            if capacity <= shape.threads * shape.items:
                if shape not in self._one_block_kernels:
                    operands = (self._input, self._output)
                    source = kernel_source("SortSmall", shape._asdict(), operands, 2, self._order)
                    self._one_block_kernels[shape] = self._device.load(source)
                return self._one_block_kernels[shape]
        return None

    @cached_property
    def large(self) -> LargeSort:
        sources = [self._sample_source(), self._survey_source(), self._pass_source()]
        if self._may_finish:
            sources += [self._edges_source(), self._finish_source()]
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
            "run_limit": self._share_capacity // 2,
            "duplicates_for_pass": _DUPLICATES_FOR_PASS,
            "duplicate_limit": _DUPLICATE_LIMIT,
            "bunch_limit": _BUNCH_LIMIT,
        }
        return kernel_source("SortSample", tuning, (self._keys,), 3, self._order)

    def _survey_source(self) -> KernelSource:
        shape = self._table.survey
        tuning = {
            "threads": shape.threads,
            "occupancy": shape.occupancy,
            "items": self._survey_items,
        }
        return kernel_source("SortSurvey", tuning, (self._keys,), 5, self._order)

    def _pass_source(self) -> KernelSource:
        # Narrowed words leave room for more entries, though each also needs a digit.
        narrow_items = self._pass.items * (9 + self._payload_size) // (5 + self._payload_size)
        tuning = self._pass._asdict() | {
            "offset_bytes": self.offset_size,
            "narrow_items": narrow_items,
            "prefetch_bytes": self._table.prefetch_bytes,
        }
        return kernel_source("SortPass", tuning, (self._input, self._output), 12, self._order)

    def _edges_source(self) -> KernelSource:
        tuning = {"threads": self.edges_threads, "occupancy": 1, "stride": self.share_stride}
        return kernel_source("SortEdges", tuning, (), 8, (*self._order, self._payload_type))

    def _finish_source(self) -> KernelSource:
        tuning = self._finish._asdict() | {
            "stride": self.share_stride,
            "even_limit": _EVEN_LIMIT,
            "comparison_limit": _COMPARISON_LIMIT,
            # The fallback's tile is kept small, so that it sets neither registers nor memory.
            "items": max(1, self._finish.spread_items // 3),
            "ballot_every": 1,
        }
        return kernel_source("SortFinish", tuning, (self._output,), 12, self._order)
