"""The core operations that every public function is composed of, and that a back end provides."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from upsweep.ir.access import Length, View
from upsweep.ir.buffer import Buffer
from upsweep.ir.code import Function
from upsweep.ir.segments import Bins, ScanMode, Segments

NOT_FINITE, NOTHING_TO_DRAW = -1, -2
"""What `Backend.sample` writes for a row with a NaN or +inf, and for one that is all -inf."""

LONGEST_HEAP = 4096


class Backend(Protocol):
    """Runs core operations in order on one device.

    Readers, operators and writers arrive with matching fields, and what is written never
    overlaps what is read, except that `transform` and `scan` may write a position where they
    read it. Positions past the length are neither read nor written. A reader may be asked for a
    position more than once. Operands of an operator keep their order unless it is commutative,
    and are always real items: there is no identity and no padding. No capacity is 0.

    If an operator `is_float_sum`, then `reduce`, `scan` and `scan_segments` follow Sklansky's
    order from the start of each segment, and add `init` last. docs/guarantees.md defines it.

    Another thread or stream may change what a reader gives between two reads. Even then, no
    operation leaves its views' bounds. But `topk`, and a GPU's short sorts, may then leave parts of
    their outputs unwritten, so positions read from them must be clamped.
    """

    @property
    def gpu(self) -> GpuOperations | None:
        """None on the CPU."""

    @property
    def cpu(self) -> CpuOperations | None:
        """None on a GPU."""

    def error_record(self) -> int:
        """The address at which this call's functions record an error in the data."""

    def raise_errors(self) -> None:
        """Raise an error that has been recorded, if there is one. Never waits."""

    def read(self, buffer: Buffer) -> int:
        """Wait for one int64. Raises `CaptureError` while a CUDA graph is being captured."""

    def transform(self, source: View, out: View, length: Length) -> None:
        """`out[i] = source[i]`."""

    def group_maxima(self, words: View, group: int, out: View, groups: int) -> None:
        """`out[i]` is the greatest of the i-th `group` unsigned words, a multiple of 32."""

    def topk(
        self, words: View, items: View | None, rows: int, width: int, k: int, out: View
    ) -> None:
        """List, rising, where in each row its `k` greatest unsigned words are, as int64.

        Of equal words the earlier is the greater. With `items`, write `(*item, rank)` for only the
        k-th, and never leave that unwritten.
        """

    def top_segments(self, words: View, items: View, segments: Segments, k: int, out: View) -> None:
        """Write `(*item, position)` for each segment's `k` greatest words, from the greatest.

        A short segment is padded with zeros at position -1. On the CPU, `k` is at most
        `LONGEST_HEAP`. On a GPU, `k` and the capacity are as for `top_few`.
        """

    def sample(
        self,
        logits: View,
        scales: View,
        filters: View,
        randoms: View,
        out: View,
        rows: int,
        width: int,
        stride: int,
    ) -> None:
        """Draw an int64 rank from each row of float32, in proportion to `2 ** (logit * scale)`.

        Rows start `stride` apart, and are fewer and shorter than 2^31. Each has a normal float32
        scale, and the filters `(k, share, margin)`: top-k from 1 up, top-p as a uint64 fraction
        that is off if all ones, and min-p as the least float32 `logit - maximum`.
        `randoms[row << 32 | round]` is two uint64. backends/sampling.py defines the result.
        """

    def histogram(
        self, indices: View, counts: Buffer, firsts: Buffer | None, bins: Length, length: Length
    ) -> None:
        """`counts[i]` is how many indices equal `i`, and `firsts[i]` the position of the first.

        Indices are int64, and one that has no bin is not counted. The tables are dense, and both
        uint32 or both uint64.
        """

    def reduce(
        self, source: View, operator: Function, init: View | None, out: View, length: Length
    ) -> None:
        """`out[0]` is the total of `init[0]` and the items; zeros if there is neither."""

    def scan(
        self,
        source: View,
        operator: Function,
        init: View | None,
        exclusive: bool,
        out: View,
        length: Length,
    ) -> None:
        """`out[i]` is the total of `init[0]` and the items up to `i`. Exclusive needs `init`."""

    def scan_runs(
        self,
        heads: View,
        source: View,
        operator: Function,
        init: View | None,
        exclusive: bool,
        out: View,
        length: Length,
    ) -> None:
        """A `scan` that restarts at each head flag, from the `init` there. Position 0 is a head."""

    def scan_segments(
        self,
        source: View,
        operator: Function,
        init: View | None,
        mode: ScanMode,
        out: View,
        segments: Segments,
    ) -> None:
        """Scan or reduce each segment `s`, after `init[s]`. Exclusive needs `init`."""

    def scan_columns(
        self,
        source: View,
        operator: Function,
        seeds: View | None,
        mode: ScanMode,
        out: View,
        segments: Segments,
        columns: int,
    ) -> None:
        """The same for each column of segments of rows, which should be short.

        Seeds and totals have a row for each segment. A seed is `(is given, *init)`.
        """

    def sum_columns(
        self,
        source: View,
        init: View | None,
        ranks: View | None,
        blocks: View | None,
        mode: ScanMode,
        out: View,
        segments: Segments,
        columns: int,
    ) -> None:
        """`scan_columns` for a float sum, in Sklansky's order. `init` has a row for each segment.

        With `ranks`, segments are pieces of 2^k rows of longer ones. It gives each piece's int64
        rank among those of its segment, and one more. A scan also takes `blocks`, the `UPSWEEP` of
        their totals, with a row for each piece. It has no use for that of a segment's last piece,
        so `REDUCE` may write any numbers there.
        `UPSWEEP` may write a position where it reads it. No segment has more than 2^20 rows.
        """

    def sort_segments(
        self,
        keys: View,
        values: View | None,
        descending: bool,
        out_keys: View | None,
        out_values: View | None,
        segments: Segments,
    ) -> None:
        """`sort` each segment."""

    def compact(
        self, source: View, out: View, limit: int, rejects: View | None, count: View, length: Length
    ) -> None:
        """Split items of the form `(keep, *fields)`, in order.

        The fields of the first `limit` kept items go to `out[0], out[1], ...`, and those of
        items not kept to `rejects[0], rejects[1], ...`. `count[0]` is the int64 number kept,
        whatever the limit.
        """

    def compact_and_pad(
        self, source: View, out: View, limit: int, count: View, padding: View, length: Length
    ) -> None:
        """`compact`, and `padding[i] = i` for each slot from the count up to the limit."""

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
        """`out[i]` is the int64 number of leading items for which `before(item, needles[i])`.

        The items are the `extent` of the haystack or, with `ranges`, the part of it that
        `ranges[i]` gives as int64 `(begin, count)`. In any order, `out[i]` is at most their number.
        """

    def lookup(self, keys: View, extent: Length, needles: View, out: View, length: Length) -> None:
        """`out[i]` is the int64 position of the first key that equals `needles[i]`, or -1.

        Keys and needles are integers of one type. There are fewer than 2^32 keys, in any order,
        and on a GPU at most 2^24.
        """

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
        """Merge two sorted sequences, `a` first on ties. One of the capacities may be 0.

        `less` compares keys, which are the leading fields of an item. Whatever it answers, every
        position of `out` gets one of the items. `faults` are the `record` and `what` of an unsorted
        `a`, then of `b`. That error's `value` is the position of an item that is less than the one
        before it, and its `bound` is the position of that one.
        """

    def merge_sort(self, source: View, less: Function, out: View, length: Length) -> None:
        """Sort stably by a `less` like that of `merge`. Whatever it answers, no item is lost.

        A dense output may be used as scratch.
        """

    def sort(
        self,
        keys: View,
        values: View | None,
        descending: bool,
        out_keys: View | None,
        out_values: View | None,
        length: Length,
    ) -> None:
        """Sort stably by keys of one field, moving values of any fields with them.

        NaNs are equal and greatest, and -0.0 equals 0.0; their bits are kept. Without values,
        equal keys may come in any repeatable order. Dense outputs may be used as scratch.
        """


class Limits(NamedTuple):
    """The sizes up to which each of a GPU's special cases is taken."""

    scattered_rows: int  # by `scatter_few`, as are the next four
    scattered_scalars: int
    scattered_places: int
    rows_for_each_place: int
    copied_scalars: int
    grouped_items: int  # the places of a group of `scatter_groups`, and its updates
    segmented_rows: int  # by `reduce_few_segments`; four times as many if they are single items
    segmented_scalars: int
    chosen_places: int  # with a table of the last or the extreme update of each
    fixed_point_places: int  # to which floats are added as integers
    fixed_point_items: int
    sparse_updates: int  # with a table that has an entry for each, not for each place
    few_keys: int  # by `reduce_few_groups`
    grouped_from: int  # the fewest items that repay a try of that
    counted_in_groups_from: int  # the same for `unique_*`, whose other methods are quicker
    looked_up_keys: int  # by `lookup`
    looked_up_from: int  # the fewest needles that repay a table
    copied_under_mask: int  # the items of a masked scatter that also copies those it skips
    few_bins: int  # by `histogram_few`
    partitioned_bins: int  # by `partition_few`, as is the next
    partitioned_items: int
    summed_picks: int  # for each row of `sum_picks`, which has a kernel for each number
    dotted_columns: int  # by `dot_picks`; a power of two
    wide_bins: int  # counted in the result's 64 bits
    short_rows: int  # the items of a row that is too short for `scan_whole`
    few_rows: int  # too few to fill the GPU with it, as are the next
    few_columns: int
    whole_row: int  # the items of a row that it takes however few there are
    whole_column: int
    top_items: int  # the k of `top_few`


class GpuOperations(Protocol):
    """Kernels that replace several passes in special cases. Callers also have a general path."""

    @property
    def limits(self) -> Limits: ...

    def histogram_few(self, indices: View, out: View, bins: int, length: Length) -> None:
        """`Backend.histogram`, with the int64 counts going to a writer."""

    def readback(self) -> ReadbackBuffer:
        """A quicker way than `Backend.read` to learn a number. It raises as that does."""

    def scan_whole(
        self,
        source: View,
        operator: Function,
        init: View | None,
        exclusive: bool,
        reverse: bool,
        out: View,
        segments: Segments,
        columns: int,
    ) -> None:
        """Scan each column of uniform segments of rows in one pass, with a block for one or a few.

        The operator has a `scaling`. The items are plain, and `init` is scaled.
        """

    def reduce_runs(
        self,
        heads: View,
        values: View,
        operator: Function,
        out_keys: View,
        out_totals: View,
        limit: int,
        count: View,
        padding: View | None,
        length: Length,
    ) -> None:
        """Write the first key and the total of each of the first `limit` runs, and count all.

        `heads` has items `(starts a run, *key)`, and position 0 starts one. `padding` is as in
        `Backend.compact_and_pad`.
        """

    def reduce_rows(
        self,
        places: View,
        source: View,
        operator: Function,
        init: View | None,
        out: View,
        length: Length,
        columns: int,
    ) -> None:
        """Row `p` of `out` is the total of row `p` of `init` and the rows whose place is `p`.

        Each of `length` rows has an int64 place, and equal places are adjacent. A row whose place
        is negative is not read, and a place that no row has is not written. `init` may read `out`.
        """

    def reduce_segments(
        self,
        source: View,
        operator: Function,
        init: View | None,
        empty: View | None,
        out: View,
        segments: Segments,
        columns: int,
        totals: Length,
    ) -> None:
        """Row `s` of `out` is the total of row `s` of `init` and the rows of segment `s`.

        An empty segment gets its row of `empty`, unless it lies past `totals`.
        """

    def reduce_few_segments(
        self,
        source: View,
        operator: Function,
        init: View | None,
        empty: View | None,
        out: View,
        segments: Segments,
        columns: int,
        totals: Length,
    ) -> None:
        """The same in one launch.

        Every bound is read. The bounds may fall, and each row is then still written once.
        """

    def scatter_few(
        self,
        places: View,
        source: View,
        operator: Function,
        init: View | None,
        out: View,
        copy: tuple[View, View] | None,
        length: Length,
        count: int,
        columns: int,
    ) -> None:
        """As `reduce_rows`, for places below `count` that come in any order.

        `copy` is a reader and a writer of `count` rows, which are copied first.
        """

    def scatter_groups(
        self,
        places: View,
        source: View,
        operator: Function,
        init: View,
        out: View,
        groups: int,
        updates: int,
        width: int,
    ) -> None:
        """`out[p]` is the total of `init[p]` and the items whose place is `p`, from left to right.

        Each of the groups has `updates` items, whose places are among its own `width`, or negative.
        """

    def partition_few(
        self, indices: View, places: View, sources: View, starts: View, count: int, bins: Bins
    ) -> None:
        """`places[i]` is where item `i` goes, if the items are put in bins by index, in order.

        It is -1 if the index has no bin, or that is full. `sources[p]` is the item at place `p`,
        or -1. `starts` has each bin's first place, and then the end of the last. All are int64.
        """

    def spread_rows(
        self,
        source: View,
        picks: View,
        gaps: View,
        out: View,
        rows: int,
        each: int,
        size: int,
        columns: int,
    ) -> None:
        """Copy each of `rows` rows to the `each` that it picks among the `size` rows of `out`.

        A pick is an int64, which is skipped if it is negative. A second field is a float by which
        the row is multiplied. The rows of `out` for which `gaps` is true get zeros.
        """

    def sum_picks(
        self, source: View, picks: View, out: View, rows: int, each: int, columns: int
    ) -> None:
        """The transpose: each of `rows` rows of `out` is the float sum of the rows it picks."""

    def dot_picks(
        self, left: View, right: View, pairs: View, out: View, count: int, columns: int
    ) -> None:
        """`out[i]` is the dot product of the two rows of floats that `pairs[i]` picks, or 0."""

    def scatter_atomic(
        self, places: View, source: View, operator: str, table: Buffer, length: Length
    ) -> None:
        """`table[place] = operator(table[place], item)` for each item whose place is not negative.

        The table is dense and shorter than 2^31. The operator is "add" for integers of 32 or 64
        bits, or "minimum" or "maximum" for those of 32.
        """

    def scatter_least(
        self, places: View, words: View, out: View, count: int, length: Length
    ) -> None:
        """`out[p]` is the least of the words whose place is `p`, or all ones.

        Words are uint32 or uint64. Sizes are below 2^31.
        """

    def scatter_sum(
        self, places: View, source: View, is_strict: View, out: View, count: int, length: Length
    ) -> None:
        """`out[p]` is the float64 sum of the float32 items whose place is `p`, and whether any is.

        The sum of none is -0.0. Unless `is_strict[p]`, items whose sum is zero may count as none.
        Sizes are below 2^31.
        """

    def reduce_few_groups(
        self,
        keys: View,
        source: View,
        operator: Function,
        identity: View,
        out_keys: View,
        out_totals: View,
        count: View,
        length: Length,
    ) -> None:
        """As `CpuOperations.reduce_groups`. It declines if the keys are more than `few_keys`.

        `count` is then negative, and the keys' range has at least `-count` values. A total has at
        most 32 bytes.
        """

    def top_few(self, words: View, items: View, rows: int, width: int, k: int, out: View) -> None:
        """Write `(*item, rank)` for each row's `k` greatest words, from the greatest.

        Words are as for `Backend.topk`. `k` is at most `limits.top_items`, and `width` 2^31.
        """


class CpuOperations(Protocol):
    """What needs no sort where items can be visited in order. Callers also have a general path."""

    def spread(self, items: View, out: View, segments: Segments) -> None:
        """Write `items[s]` at each position of segment `s`."""

    def scatter(
        self,
        places: View,
        source: View,
        operator: Function | None,
        target: View,
        length: Length,
        count: int,
        width: int,
    ) -> None:
        """For each of `length` rows in turn, `target[place] = operator(target[place], row)`.

        The target has `count` rows. With no operator a row is stored as it is.
        A negative place is skipped.
        """

    def reduce_groups(
        self,
        source: View,
        operator: Function,
        identity: View | None,
        out: View,
        count: Buffer,
        may_decline: bool,
        length: Length,
    ) -> None:
        """Of items `(key, *fields)`, write each distinct key and its total, with the keys rising.

        A key is an integer. Its items are combined in order, in a grouping that depends on the keys
        alone, and perhaps after `identity[0]`. The int64 `count` is the number of keys. If it
        `may_decline` and a sort would be faster, that is -1 and nothing is written.
        """


class ReadbackBuffer(Protocol):
    """An int64 that a kernel writes once and the host then reads once, with no copy between."""

    @property
    def address(self) -> int: ...

    def seal(self) -> None:
        """The work queued so far writes it, so `read` will not wait for any that follows."""

    def read(self, to_the_end: bool) -> int:
        """Wait until it is written; or `to_the_end` of the stream's work, and so of its checks."""
