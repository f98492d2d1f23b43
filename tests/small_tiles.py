"""The tuning of the emulator's architecture 0, and the sizes at which any tuning changes path."""

from dataclasses import replace

from upsweep.backends.cuda import compact, scan
from upsweep.backends.cuda.tuning import (
    HOPPER,
    TABLES,
    BinsShape,
    FewGroupsShape,
    FewShape,
    FinishShape,
    GroupsShape,
    HeadListShape,
    MergeShape,
    NetworkShape,
    PartitionShape,
    PassShape,
    RowsShape,
    SampleShape,
    Table,
    TeamsShape,
    TileShape,
    TopkShape,
    items_within,
    table_for,
)
from upsweep.ir.backend import Limits

# Small tiles and a narrow look-back tree reach every path with few items.
TABLES[0] = Table(
    transform=TileShape(64, 16, 1),
    reduce=TileShape(64, 32, 1),
    scan=TileShape(64, 48, 1),
    record_scan=TileShape(64, 48, 1),
    compact=TileShape(64, 32, 1),
    scan_runs=TileShape(64, 48, 1),
    reduce_runs=TileShape(64, 48, 1),
    sort_histogram=TileShape(256, 16, 1),
    scan_segments=TileShape(64, 48, 1),
    sum_scan=TileShape(64, 32, 1),
    sum_scan_rows=TileShape(64, 32, 1),
    sum_reduce=TileShape(64, 32, 1),
    sum_segments=TileShape(96, 32, 1),
    sum_batch_bytes=16,
    sum_totals_each=1,
    sum_warps=8,
    sum_columns=TileShape(64, 16, 1),
    segment_sorts={4: PassShape(256, 3, 1, ballot_every=3), 8: PassShape(256, 2, 1)},
    row_sorts={4: NetworkShape(8, 1), 8: NetworkShape(4, 1)},
    long_sort_histogram=TileShape(256, 8, 1),
    passes=dict.fromkeys(
        HOPPER.passes, PassShape(256, 3, 1, ballot_every=3, look_back=2, store_group=8)
    ),
    finishes=dict.fromkeys(HOPPER.finishes, FinishShape(256, 3, 4, 1)),
    transform_spread_up_to=100,
    reduce_blocks=5,
    prefetch_bytes=16384,
    topk=TopkShape(64, 2, 2, 6),
    top_many=(FewShape(256, 4, 1, 0, held=5),),
    short_tiles_below=0,
    short_counts_below=0,
    tiny_tiles_up_to=0,
    streamed_from=16384,
    reduce_rows=RowsShape(32, 8, 4),
    reduce_carries=RowsShape(32, 4, 2),
    reduce_segments=RowsShape(32, 4, 2),
    reduce_few_segments=TeamsShape(6, 4, 64, 2),
    scatter_few=TeamsShape(4, 2, 64, 2, 2),
    sampling_groups=SampleShape(64, 8, 1),
    sampling=(SampleShape(64, 4, 1),),
    scatter_groups=GroupsShape(2, 2),
    partition_few=BinsShape((32, 64), 4, 2, 200),
    scatter_atomic=TileShape(64, 16, 1),
    histogram_few=TileShape(64, 64, 1),
    few_groups=FewGroupsShape(96, 1024, 7, items=2, blocks=3),
    lookup=TileShape(64, 32, 1),
    limits=Limits(
        scattered_rows=512,
        scattered_scalars=1 << 14,
        scattered_places=1 << 25,
        rows_for_each_place=400,
        copied_scalars=256,
        grouped_items=128,
        segmented_rows=64,
        segmented_scalars=1 << 12,
        chosen_places=1 << 16,
        fixed_point_places=4096,
        fixed_point_items=1 << 14,
        sparse_updates=2000,
        few_keys=32,
        grouped_from=600,
        counted_in_groups_from=600,
        looked_up_keys=2000,
        looked_up_from=200,
        copied_under_mask=2000,
        few_bins=64,
        partitioned_bins=64,
        partitioned_items=1000,
        summed_picks=16,
        dotted_columns=2048,
        wide_bins=4096,
        short_rows=16,
        few_rows=3,
        few_columns=31,
        whole_row=700,
        whole_column=200,
        top_items=520,
    ),
    whole_rows=TileShape(64, 64, 1),
    whole_columns=TileShape(64, 64, 1),
    head_list=HeadListShape(128, 2),
    level_bits=2,
    histogram=TileShape(64, 32, 1),
    partitions=PartitionShape(
        TileShape(64, 32, 1), 512, 16, 6, TileShape(64, 32, 1), 512, 4000, 5, 8192
    ),
    histogram_cache_bits=6,
    histogram_chunk=2048,
    histogram_block_items=128,
    merge=MergeShape(64, 12, 1, 128, 4, finds_splits=True),
    short_merges={},
    rank_sort=TileShape(64, 8, 1),
    rank_sort_up_to=600,
    short_rank_sort=TileShape(128, 4, 1),
    short_rank_sort_up_to=150,
    rank_sort_per_key_byte=25,
    short_segments_up_to=1000,
    search_tree_from=64,
    samples_each=4,
    sample_threads=128,
    moves_samples=False,
    short_pass=PassShape(256, 2, 1, ballot_every=1),
    short_sort_below=2000,
    short_wide_pass=PassShape(256, 2, 1, ballot_every=1),
    short_wide_sort_below=2000,
    one_block_sorts=(PassShape(256, 1, 1), PassShape(256, 3, 1)),
)


def set_limits(monkeypatch, backend, **changes) -> None:
    """Move the sizes at which a GPU leaves its special cases, for one test."""
    if backend.is_gpu:
        architecture = backend.device.architecture
        table = table_for(architecture)
        limits = table.limits._replace(**changes)
        monkeypatch.setitem(TABLES, architecture, replace(table, limits=limits))


def tile_edges(architecture: int, item_size: int = 4) -> list[int]:
    table = table_for(architecture)
    short = table.short_tiles_below and table.short_tile
    scan_threads, scan_items = scan.tile_of(short or table.scan, item_size)
    compact_threads, compact_items, _ = compact.tile_of(short or table.compact, item_size)
    passes = [shape for (key, _), shape in table.passes.items() if key == max(4, item_size)]
    return sorted(
        {
            32,
            scan_threads * scan_items,
            scan_threads * scan_items << table.level_bits,
            compact_threads * compact_items,
            table.transform.threads * items_within(table.transform, item_size, 16),
            table.reduce.threads * items_within(table.reduce, item_size, 32),
            table.sort_histogram.threads * items_within(table.sort_histogram, item_size, 32),
            *(shape.threads * shape.items for shape in (*passes, *table.one_block_sorts)),
            table.short_pass.threads * table.short_pass.items * 3,
            table.rank_sort_per_key_byte * item_size,
            table.short_tiles_below or 32,
            table.short_counts_below or 32,
            table.short_wide_sort_below if item_size > 4 else table.short_sort_below,
        }
    )
