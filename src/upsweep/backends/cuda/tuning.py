"""Tile shapes, as data. `python -m benchmarks.tune` searches them on a GPU."""

# ruff: noqa: RUF009  (shapes are immutable, so tables can share a default)

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from upsweep.ir.backend import Limits


class PassShape(NamedTuple):
    """A radix pass: see block/partition.cuh and kernels/sort_pass.cuh."""

    threads: int
    items: int
    occupancy: int  # blocks that must fit on one multiprocessor
    ballot_every: int = 2  # every n-th row is ranked by ballots, and the rest in shared memory
    look_back: int = 4
    store_group: int = 1  # adjacent positions that are never divided between two stores


class FinishShape(NamedTuple):
    """The sort in shared memory: see block/spread_sort.cuh."""

    threads: int
    spread_items: int  # for each thread
    bins_each: int  # 4 more than a multiple of 8, which avoids bank conflicts
    occupancy: int


class NetworkShape(NamedTuple):
    """The sort of short rows: see kernels/sort_rows.cuh."""

    items: int  # a power of two, from 2 to 32; a row has at most 32 times as many
    occupancy: int


class TileShape(NamedTuple):
    threads: int
    bytes_each: int  # of items, for each thread
    occupancy: int

    def occupancy_for(self, item_size: int) -> int:
        """Wide items would spill if they were held to the registers that it was tuned for."""
        return self.occupancy if item_size <= 16 else 1


class PartitionShape(NamedTuple):
    """A partitioned histogram: see partitions.cuh. Searched on an H200."""

    partitioning: TileShape
    tile_size: int
    depth: int  # of a partition, for one tile; a multiple of 8
    cache_bits: int
    counting: TileShape
    slots: int  # the counters of one block
    shortest: int  # shorter inputs are not partitioned
    bits: int = 7  # of a partition's number
    longest: int = 1 << 26  # longer inputs go in pieces, which bounds the scratch


class MergeShape(NamedTuple):
    """See kernels/merge.cuh."""

    threads: int
    bytes_each: int
    occupancy: int
    sort_threads: int  # of kernels/merge_sort.cuh, no fewer than `threads`
    split_lanes: int  # of kernels/merge_splits.cuh, a power of two
    finds_splits: bool = False  # in the first passes of a sort, each tile for itself


class RowsShape(NamedTuple):
    """See kernels/reduce_rows.cuh and reduce_segments.cuh. Searched on an H200."""

    threads: int = 128
    chunk: int = 32  # the rows that a thread walks down
    batch: int = 4  # those whose loads are in flight together; even
    occupancy: int = 1


class TeamsShape(NamedTuple):
    """See block/row_reduction.cuh. Searched on an H100."""

    blocks: int  # a constant, not the GPU's capacity: float totals depend on it
    slabs: int  # that a row is cut into, if teams of 4 to 32 threads allow
    threads: int = 512  # a power of two
    batch: int = 4  # the rows whose loads are in flight together
    items: int = 8  # likewise, the places
    occupancy: int = 1


class GroupsShape(NamedTuple):
    """See kernels/scatter_groups.cuh. Estimated, not measured."""

    blocks: int = 4096  # a block takes several groups only if that leaves so many
    items: int = 8  # that a lane loads together
    occupancy: int = 16


class FewGroupsShape(NamedTuple):
    """See kernels/few_groups.cuh. Searched on an H200."""

    threads: int  # or fewer, if their warps' totals would take more than `table_bytes`
    table_bytes: int
    index_bits: int  # of block/dictionary.cuh
    items: int = 8
    occupancy: int = 1
    blocks: int = 132  # a constant, not the GPU's capacity: float totals depend on it
    together: int = 4  # of the items, those whose shuffles are in flight together


class SampleShape(NamedTuple):
    """See kernels/sample_groups.cuh and kernels/sample.cuh. Searched on an H200."""

    threads: int  # a power of two
    team: int  # the lanes that hold a group of logits; 4, 8, 16 or 32
    occupancy: int


_SAMPLE = SampleShape(32, 8, 16), SampleShape(256, 8, 4), SampleShape(1024, 4, 1)


class BinsShape(NamedTuple):
    """See kernels/partition_few.cuh. Searched on an H200."""

    threads: tuple[int, ...] = (256, 512, 1024)  # the first that suits; powers of two
    tiles: int = 64  # with more, larger blocks suit
    items: int = 8  # that a thread loads together
    counted_up_to: int = 1 << 12  # the items that each block counts for itself


class PicksShape(NamedTuple):
    """See kernels/spread_rows.cuh, sum_picks.cuh and dot_picks.cuh. Searched on an H200."""

    threads: int = 128
    batch: int = 4  # the picks, or the slabs, whose loads are in flight together
    occupancy: int = 1


class HeadListShape(NamedTuple):
    """See kernels/reduce_runs.cuh. Searched on an H200."""

    window: int = 512  # the heads that a warp lists at a time; a power of two
    batch: int = 8  # the keys that a lane loads together


class TopkShape(NamedTuple):
    """Radix selection: see kernels/topk.cuh. Estimated, not measured."""

    threads: int = 256  # but a row of one tile or less has one warp
    items: int = 8
    tiles_alone: int = 8  # the most that one block takes while others are idle
    blocks: int = 132 * 8  # that long rows are divided among
    occupancy: int = 4


class FewShape(NamedTuple):
    """See block/topk.cuh. Searched on an H200."""

    threads: int  # a power of two
    items: int
    occupancy: int
    batches: int  # where there are many rows, a thread takes up to `batches * items` words
    held: int = 1  # candidates for each thread; with more than one, the block takes a sample

    @property
    def most(self) -> int:
        """The greatest k that it serves."""
        if self.held == 1:
            return min(self.threads, 256) // 2
        return self.threads * self.held // 256 * 104


_FEW = FewShape(32, 8, 32, 8), FewShape(256, 8, 4, 8), FewShape(1024, 8, 1, 0)
_SAMPLING = (
    FewShape(256, 8, 4, 16, held=5),
    FewShape(512, 8, 3, 16, held=10),
    FewShape(1024, 8, 1, 0, held=5),
    FewShape(1024, 8, 1, 0, held=10),
)

_LIMITS = Limits(
    scattered_rows=1 << 14,
    scattered_scalars=1 << 21,
    scattered_places=1 << 25,
    rows_for_each_place=1 << 11,
    copied_scalars=1 << 22,
    grouped_items=1 << 10,
    segmented_rows=1 << 15,
    segmented_scalars=1 << 22,
    chosen_places=1 << 23,
    fixed_point_places=1 << 22,
    fixed_point_items=1 << 26,
    sparse_updates=1 << 17,
    few_keys=1 << 10,  # a power of two
    grouped_from=1 << 23,  # a try that fails costs 20 us
    counted_in_groups_from=1 << 24,
    looked_up_keys=1 << 20,
    looked_up_from=1 << 16,
    copied_under_mask=1 << 20,
    few_bins=1 << 12,  # no more than `histogram_cache_bits` allow
    partitioned_bins=1 << 10,  # no more than `partition_few` has threads
    partitioned_items=1 << 18,
    summed_picks=16,
    dotted_columns=1 << 15,
    wide_bins=1 << 21,
    short_rows=192,
    few_rows=255,
    few_columns=4095,
    whole_row=1 << 13,
    whole_column=1 << 11,
    top_items=_SAMPLING[-1].most,
)
"""Measured on an H100, but for `grouped_items` and `copied_under_mask`.

A one-launch scatter or reduction is slowest if one block gets all the rows: at these limits, a few
times slower than the general path. A launch takes the host 5 us, which the limits allow for.
"""

EntrySize = tuple[int, int]
"""The bytes of a sort's key, 4 or 8, and of its payload, 0, 4 or 8. Smaller ones round up."""


@dataclass(frozen=True)
class Table:
    reduce: TileShape
    scan: TileShape
    record_scan: TileShape  # items of several fields, whose readers and operators need registers
    compact: TileShape
    scan_runs: TileShape
    reduce_runs: TileShape
    partitions: PartitionShape
    merge: MergeShape
    short_merges: Mapping[int, MergeShape]  # for merge sorts of up to so many items, rising
    scan_segments: TileShape
    sum_scan: TileShape  # of float sums, whose threads and bytes are powers of two
    sum_scan_rows: TileShape
    sum_reduce: TileShape
    sum_segments: TileShape  # threads past a power of two hold what crosses a tile's end
    # A segmented sort also uses `passes`, `short_pass` and `one_block_sorts`.
    segment_sorts: Mapping[int, PassShape]  # by the bytes of a key, 4 or 8; at most 32 items
    row_sorts: Mapping[int, NetworkShape]  # likewise
    passes: Mapping[EntrySize, PassShape]
    finishes: Mapping[EntrySize, FinishShape]
    # A sort that cannot fill the GPU takes as long as one tile does, so its tiles are small.
    short_pass: PassShape
    short_sort_below: int
    short_wide_pass: PassShape  # for 64-bit keys
    short_wide_sort_below: int
    one_block_sorts: tuple[PassShape, ...]  # from the smallest
    # A constant, not the GPU's capacity, which varies with the kernel: float products depend on it.
    reduce_blocks: int
    transform: TileShape = TileShape(256, 64, 1)
    histogram: TileShape = TileShape(512, 64, 2)  # searched on an H200
    sort_histogram: TileShape = TileShape(512, 64, 2)
    sort_copy: TileShape = TileShape(256, 32, 4)  # of kernels/sort_chunks.cuh; not searched
    # Up to this length, the top four digits of skewed 64-bit keys may tell them all apart.
    copies_in_four_digits: int = 1 << 23
    long_sort_histogram: TileShape = TileShape(512, 32, 2)
    prefetch_bytes: int = 0  # how far ahead scans and passes fetch; see prefetch.cuh
    topk: TopkShape = TopkShape()
    # As with sorts, a pass that cannot fill the GPU takes small tiles.
    short_tile: TileShape = TileShape(256, 48, 2)  # searched on an H200
    short_tiles_below: int = 9 << 17
    short_counts_below: int = 3 << 19  # for compaction and `reduce_by_key`
    tiny_tile: TileShape = TileShape(256, 16, 2)  # searched on an H200
    tiny_tiles_up_to: int = 1 << 18  # for short rows that divide a tile, and need no look-back
    short_sum_scan: TileShape = TileShape(256, 64, 2)
    short_sum_reduce: TileShape = TileShape(256, 64, 2)
    short_sum_segments: TileShape = TileShape(288, 64, 2)
    sum_batch_bytes: int = 64  # of the items that a thread scans in registers
    sum_totals_each: int = 2  # of blocks, for each thread of a sum's last block; a power of two
    sum_warps: int = 1 << 14  # that fill the GPU a few times over
    sum_columns: TileShape = TileShape(256, 32, 1)
    streamed_from: int = 0  # bytes of a scan's result, too many to stay in the cache; 0 for never
    overlaps_clearing: bool = False  # see kernels/clear.cuh; it gains nothing before sm_90
    level_bits: int = 5  # of the look-back's tree
    histogram_cache_bits: int = 12
    # Longer chunks empty their cache less often; shorter ones follow the data and balance better.
    histogram_chunk: int = 1 << 16
    histogram_block_items: int = 1 << 10  # the fewest that get a block of histogram_few.cuh
    top_few: tuple[FewShape, ...] = _FEW
    top_many: tuple[FewShape, ...] = _SAMPLING  # for a k that none of those serves
    few_rows_below: int = 1024  # fewer rows get more threads each
    few_maxima_from: int = 1 << 14  # wider rows have their group maxima taken first
    # Segments that cannot fill the GPU get a rank sort, or small tiles.
    rank_sort: TileShape = TileShape(256, 64, 4)  # searched on an H200
    rank_sort_up_to: int = 1 << 14
    short_rank_sort: TileShape = TileShape(512, 64, 2)  # searched on an H200
    short_rank_sort_up_to: int = 1 << 13  # more warps, while the GPU can run them
    # A sequence gets a rank sort up to this length per key byte, as a byte costs a radix pass.
    rank_sort_per_key_byte: int = 256
    short_segments_up_to: int = 1 << 18
    reduce_rows: RowsShape = RowsShape()
    reduce_carries: RowsShape = RowsShape(chunk=16, batch=8)  # are few, so latency is their cost
    reduce_segments: RowsShape = RowsShape(chunk=64)  # powers of two
    reduce_few_segments: TeamsShape = TeamsShape(blocks=256, slabs=64)
    scatter_few: TeamsShape = TeamsShape(blocks=128, slabs=1)
    sampling_groups: SampleShape = SampleShape(256, 8, 4)
    sampling: tuple[SampleShape, ...] = _SAMPLE  # the first with a thread a group, or the last
    scatter_groups: GroupsShape = GroupsShape()
    partition_few: BinsShape = BinsShape()
    spread_rows: PicksShape = PicksShape(batch=8)
    sum_picks: PicksShape = PicksShape()
    dot_picks: PicksShape = PicksShape()
    scatter_atomic: TileShape = TileShape(512, 32, 2)
    histogram_few: TileShape = TileShape(512, 128, 2)  # searched on an H200
    few_groups: FewGroupsShape = FewGroupsShape(256, 40 << 10, 12)
    lookup: TileShape = TileShape(512, 64, 2)  # searched on an H200
    limits: Limits = _LIMITS
    whole_rows: TileShape = TileShape(128, 128, 8)
    whole_columns: TileShape = TileShape(128, 128, 3)
    head_list: HeadListShape = HeadListShape()
    transform_spread_up_to: int = 1 << 16  # so few positions get a thread each
    search_tree_from: int = 1 << 19
    samples_each: int = 4  # the keys that each thread of a sort's sample reads
    sample_threads: int = 1024
    moves_samples: bool = True  # from one call to the next; tests fix them, to hide keys between
    wide_offsets_from: int = 2**30 - 2**16  # a status word has 30 bits, and counts padding too


HOPPER = Table(
    reduce=TileShape(256, 128, 4),
    # The shapes from here to `reduce_runs` were searched on an H200, and most on an H100 too.
    scan=TileShape(256, 208, 4),
    record_scan=TileShape(256, 208, 4),
    compact=TileShape(256, 192, 4),
    partitions=PartitionShape(
        TileShape(512, 64, 2), 16384, 144, 11, TileShape(1024, 64, 1), 16384, 1 << 20
    ),
    scan_runs=TileShape(256, 144, 4),
    reduce_runs=TileShape(256, 144, 4),
    scan_segments=TileShape(256, 144, 4),  # searched on an H200
    sum_scan=TileShape(128, 256, 6),
    sum_scan_rows=TileShape(256, 128, 5),
    sum_reduce=TileShape(512, 128, 2),
    short_sum_reduce=TileShape(256, 128, 4),
    sum_segments=TileShape(160, 128, 9),
    sum_columns=TileShape(256, 64, 4),
    reduce_segments=RowsShape(128, 64, 8),
    segment_sorts={4: PassShape(256, 32, 2), 8: PassShape(256, 20, 2, ballot_every=1)},
    row_sorts={4: NetworkShape(32, 20), 8: NetworkShape(32, 16)},
    passes={
        (4, 0): PassShape(256, 48, 2, store_group=8),
        (4, 4): PassShape(256, 31, 2, store_group=8),
        (4, 8): PassShape(512, 24, 1, ballot_every=1, store_group=8),
        (8, 0): PassShape(256, 28, 2, ballot_every=1, store_group=8),
        (8, 4): PassShape(256, 22, 2, store_group=8),
        (8, 8): PassShape(512, 17, 1, ballot_every=1, store_group=8),
    },
    finishes={
        (4, 0): FinishShape(256, 20, 12, 4),
        (4, 4): FinishShape(256, 20, 12, 3),
        (4, 8): FinishShape(256, 14, 12, 3),
        (8, 0): FinishShape(256, 19, 12, 3),
        (8, 4): FinishShape(384, 15, 12, 2),
        (8, 8): FinishShape(256, 13, 4, 3),
    },
    merge=MergeShape(256, 136, 4, 512, 4),
    short_merges={
        1 << 10: MergeShape(256, 20, 4, 256, 16, finds_splits=True),
        1 << 11: MergeShape(256, 20, 4, 512, 16, finds_splits=True),
        1 << 15: MergeShape(256, 36, 4, 512, 16, finds_splits=True),
        1 << 19: MergeShape(256, 68, 4, 512, 8, finds_splits=True),
        1 << 21: MergeShape(256, 68, 4, 512, 8),
    },
    short_pass=PassShape(256, 16, 2, ballot_every=1, look_back=8),
    short_sort_below=3 << 19,
    short_wide_pass=PassShape(512, 6, 2, ballot_every=1, look_back=8),
    short_wide_sort_below=132 * 3072,
    one_block_sorts=(PassShape(256, 4, 1), PassShape(512, 8, 1), PassShape(512, 16, 1)),
    reduce_blocks=132 * 4,
    sampling_groups=SampleShape(256, 8, 6),
    few_groups=FewGroupsShape(1024, 184 << 10, 14),
    whole_columns=TileShape(256, 64, 4),
    rank_sort_per_key_byte=1024,
    prefetch_bytes=4 << 20,
    streamed_from=64 << 20,
    overlaps_clearing=True,
)
"""Measured on an H100 and an H200."""

PORTABLE = Table(
    reduce=TileShape(256, 64, 2),
    scan=TileShape(256, 112, 2),
    record_scan=TileShape(256, 112, 2),
    compact=TileShape(256, 96, 2),
    scan_runs=TileShape(256, 112, 2),
    reduce_runs=TileShape(256, 112, 2),
    partitions=PartitionShape(
        TileShape(512, 64, 2), 8192, 72, 10, TileShape(1024, 64, 1), 8192, 1 << 22
    ),
    scan_segments=TileShape(256, 112, 2),
    sum_scan=TileShape(256, 128, 2),
    sum_scan_rows=TileShape(256, 128, 2),
    sum_reduce=TileShape(256, 64, 2),
    sum_segments=TileShape(288, 64, 2),
    segment_sorts={
        4: PassShape(256, 16, 2, ballot_every=1),
        8: PassShape(256, 12, 2, ballot_every=1),
    },
    row_sorts={4: NetworkShape(32, 8), 8: NetworkShape(32, 8)},
    passes={
        (4, 0): PassShape(256, 24, 2, ballot_every=1),
        (4, 4): PassShape(256, 16, 2, ballot_every=1),
        (4, 8): PassShape(256, 12, 2, ballot_every=1),
        (8, 0): PassShape(256, 16, 2, ballot_every=1),
        (8, 4): PassShape(256, 12, 2, ballot_every=1),
        (8, 8): PassShape(256, 8, 2, ballot_every=1),
    },
    finishes={
        (4, 0): FinishShape(256, 20, 20, 2),
        (4, 4): FinishShape(256, 12, 12, 2),
        (4, 8): FinishShape(256, 10, 12, 2),
        (8, 0): FinishShape(256, 14, 12, 2),
        (8, 4): FinishShape(256, 10, 12, 2),
        (8, 8): FinishShape(256, 8, 4, 2),
    },
    short_pass=PassShape(256, 8, 2, ballot_every=1),
    short_sort_below=1 << 18,
    short_wide_pass=PassShape(256, 8, 2, ballot_every=1),
    short_wide_sort_below=1 << 18,
    one_block_sorts=(PassShape(256, 4, 1), PassShape(256, 10, 1)),
    merge=MergeShape(128, 68, 4, 256, 1),
    short_merges={1 << 18: MergeShape(128, 36, 4, 512, 8, finds_splits=True)},
    reduce_blocks=512,
    top_many=(FewShape(256, 8, 4, 16, held=5), FewShape(512, 8, 2, 0, held=5)),
    limits=_LIMITS._replace(scattered_rows=1 << 13, top_items=1040),
)
"""Not measured: shapes that fit the 64 KB of shared memory of the smallest supported GPU."""

TABLES = {90: HOPPER}


def table_for(architecture: int) -> Table:
    return TABLES.get(architecture, PORTABLE)


def items_within(shape: TileShape, item_size: int, most: int) -> int:
    """The largest power of two, up to `most`, of items that fit a thread's bytes."""
    return min(most, 1 << max(0, (shape.bytes_each // item_size).bit_length() - 1))


def threads_within(shape: TileShape, bytes_each: int) -> int:
    """The shape's threads, or fewer whole warps if each needs more bytes than it was tuned for."""
    return max(32, min(shape.threads, shape.threads * shape.bytes_each // bytes_each // 32 * 32))
