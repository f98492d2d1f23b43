"""What `benchmarks.tune` tries for each field of a table, and on which rows and sizes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

import upsweep as up
import upsweep.torch as ut
from benchmarks.rows import Data, Row, gpu, in_rows
from benchmarks.rows.gpu_segments import with_pareto_offsets
from upsweep.backends.cuda.tuning import (
    BinsShape,
    EntrySize,
    FinishShape,
    GroupsShape,
    HeadListShape,
    MergeShape,
    NetworkShape,
    PartitionShape,
    PassShape,
    PicksShape,
    RowsShape,
    SampleShape,
    Table,
    TeamsShape,
    TileShape,
)

_ROWS = {row.name: row for row in gpu.ROWS}
_WHOLE_SEGMENT_TILES = tuple(product((128, 256), (64, 128)))  # threads, bytes each
_REGISTERS = 65536
_BLOCKS = ((256, 2), (256, 3), (256, 4), (384, 2), (512, 2), (512, 1))  # threads, occupancy


class Search(NamedTuple):
    """The best candidate takes the least time over all the rows, at all the sizes."""

    field: str
    candidates: Sequence[Any]
    rows: Sequence[Row]
    sizes: Sequence[int] = ()
    """If the field matters only at certain sizes."""
    entry: EntrySize | int | None = None
    """If the field is a mapping."""

    @property
    def name(self) -> str:
        parts = self.entry if isinstance(self.entry, tuple) else filter(None, [self.entry])
        return "-".join([self.field, *map(str, parts)])

    def setting(self, table: Table) -> Any:
        value = getattr(table, self.field)
        return value[self.entry] if self.entry else value

    def applied(self, table: Table, candidate: Any) -> Table:
        value = {**getattr(table, self.field), self.entry: candidate} if self.entry else candidate
        return replace(table, **{self.field: value})


def searches(table: Table, shared_bytes: int) -> list[Search]:
    """Shapes first, and then the sizes at which one takes over from another."""
    return [
        *_streams(table, shared_bytes),
        *_sorts(table, shared_bytes),
        *_segments_and_merges(table),
        *_selections(table),
        *_sampling(table),
        *_experts(),
        *_single_launches(),
        *_crossovers(),
    ]


def _rows(*names: str) -> list[Row]:
    return [_ROWS[name] for name in names]


def _tiles(bytes_each: Iterable[int], resident_threads: int = 1024) -> list[TileShape]:
    return [
        TileShape(threads, size, resident_threads // threads)
        for threads, size in product((256, 512), bytes_each)
    ]


def _streams(table: Table, shared_bytes: int) -> Iterator[Search]:
    def filling(bytes_each: Iterable[int]) -> list[TileShape]:
        """As many blocks as fill the shared memory."""
        return [
            TileShape(threads, size, occupancy)
            for threads, size in product((128, 256, 512), bytes_each)
            if (occupancy := min(1536, shared_bytes * 19 // 20 // size) // threads)
        ]

    yield Search("transform", _tiles((32, 64, 128), 512), _rows("randperm", "shuffle"))
    greatest = replace(_ROWS["sum"], ours=lambda x: up.reduce(x, up.maximum))
    yield Search("reduce", _tiles((64, 128)), [greatest])
    yield Search("sum_reduce", _tiles((64, 128)), _rows("sum", "sum-axis-1"))
    yield Search("short_sum_reduce", _tiles((32, 64, 128), 512), _rows("sum"), [1 << 16, 1 << 20])
    yield Search("sum_totals_each", [1, 2, 4, 8], _rows("sum"))
    yield Search("sum_scan", filling((128, 256, 512)), _rows("scan-float32"))
    yield Search("sum_scan_rows", filling((128, 256, 512)), _rows("scan-rows-32"))
    yield Search("sum_batch_bytes", [32, 64, 128], _rows("scan-float32"))
    ragged = replace(
        _ROWS["sum"],
        inputs=lambda data: (data.addends(), with_pareto_offsets(data)[1]),
        ours=lambda x, offsets: up.scan(x, offsets=offsets),
    )
    spare_warps = [TileShape(threads, 128, 1440 // threads) for threads in (160, 288, 320, 576)]
    yield Search("sum_segments", spare_warps, [ragged])
    short_spares = [TileShape(threads, size, 2) for threads in (160, 288) for size in (32, 64)]
    yield Search("short_sum_segments", short_spares, [ragged], [1 << 20])
    yield Search("sum_columns", _tiles((32, 64), 512), _rows("sum-axis-0"))
    yield Search("compact", filling((96, 192, 288)), _rows("select"))
    for field, name in (
        ("scan", "scan-int32"),
        ("record_scan", "cummax"),
        ("scan_runs", "scan-by-key"),
        ("scan_segments", "cummax-rows"),
        ("reduce_runs", "reduce-by-key"),
    ):
        yield Search(field, filling((112, 144, 208, 304, 400)), _rows(name))
    lists = [HeadListShape(*shape) for shape in product((256, 512), (2, 4, 8))]
    yield Search("head_list", lists, _rows("reduce-by-key", "reduce-by-key-short"))
    sums, short = _rows("scan-float32"), [table.short_tiles_below // 4]
    yield Search("short_sum_scan", _tiles((32, 64, 128), 512), sums, short)
    shallow = _rows("scan-int32", "select", "reduce-by-key")
    yield Search("short_tile", _tiles((16, 48, 112), 512), shallow, short)
    few_rows = _rows("scan-rows-32")
    yield Search("tiny_tile", _tiles((16, 48), 512), few_rows, [table.tiny_tiles_up_to // 4])
    yield Search("streamed_from", [0, 16 << 20, 64 << 20], _rows("scan-float32"))
    distances = [0, *(1 << power for power in range(20, 24))]
    yield Search("prefetch_bytes", distances, _rows("scan-float32", "sort-uint32"))

    chunks = [RowsShape(128, *shape) for shape in product((16, 32, 64), (2, 4, 8))]
    yield Search("reduce_rows", chunks, _rows("embedding-backward-float32"))
    carries = [RowsShape(128, *shape) for shape in product((8, 16, 32), (4, 8))]
    yield Search("reduce_carries", carries, _rows("embedding-backward-zipf"), [1 << 22])
    yield Search("reduce_segments", chunks, _rows("embedding-bag-uniform"))
    few_bins = replace(
        _ROWS["bincount"],
        inputs=lambda data: (data.below(8),),
        ours=lambda x: up.bincount(x, length=256),
    )
    yield Search("histogram_few", _tiles((64, 128)), [few_bins, *_rows("histogram")])
    yield Search("histogram", _tiles((64, 128)), _rows("bincount"), [1 << 19])
    groups = [table.few_groups._replace(items=n, together=m) for n, m in product((4, 8), (1, 2, 4))]
    yield Search("few_groups", groups, _rows("group-10-ids", "group-1000-hashes"))
    members = replace(_ROWS["bincount"], ours=lambda x: up.isin(x, x[: 1 << 16]))
    yield Search("lookup", _tiles((32, 64, 128)), [members])
    yield Search("partitions", [*_partitions(table.partitions)], _rows("bincount"))


def _partitions(shape: PartitionShape) -> Iterator[PartitionShape]:
    """A partition holds an eighth more than its even share of a tile."""
    for partitioning, tile_size in product(_tiles((64, 128)), (8192, 16384, 32768)):
        depth = (tile_size >> shape.bits) * 9 // 8
        yield shape._replace(partitioning=partitioning, tile_size=tile_size, depth=depth)


def _sorts(table: Table, shared_bytes: int) -> Iterator[Search]:
    by_entry = {
        (4, 0): _rows("sort-uint32"),
        (4, 4): _rows("sort-by-key-uint32", "sort-indices-float32"),
        (4, 8): [_with_wide_values(_ROWS["sort-by-key-uint32"])],
        (8, 0): _rows("sort-uint64"),
        (8, 4): _rows("sort-by-key-uint64", "sort-indices-ids"),
        (8, 8): [_with_wide_values(_ROWS["sort-by-key-uint64"])],
    }
    yield Search("sort_histogram", _tiles((64, 128)), by_entry[4, 0])
    yield Search("sort_copy", _tiles((32, 64), 512), by_entry[8, 4])
    for entry, rows in by_entry.items():
        yield Search("passes", [*_passes(sum(entry))], rows, entry=entry)
        yield Search("finishes", [*_finishes(sum(entry), shared_bytes)], rows[:1], entry=entry)

    short = [
        PassShape(threads, tile_size // threads, 2, 1, look_back)
        for threads, tile_size, look_back in product((256, 512), (2048, 3072, 4096), (4, 8))
    ]
    for field, key, below in (
        ("short_pass", "uint32", table.short_sort_below),
        ("short_wide_pass", "uint64", table.short_wide_sort_below),
    ):
        yield Search(field, short, _heavy(key), [below // 8, below - 1])

    tiles = [shape.threads * shape.items for shape in table.one_block_sorts]
    one_block = [
        tuple(PassShape(threads, -(-tile // threads), 1) for tile in tiles)
        for threads in (256, 512)
    ]
    yield Search("one_block_sorts", one_block, _rows("sort-indices-bfloat16"), tiles)
    per_byte, sizes = [256, 512, 1024, 2048], [1 << power for power in range(10, 15)]
    yield Search("rank_sort_per_key_byte", per_byte, _rows("sort-uint32", "sort-uint64"), sizes)


def _passes(entry_bytes: int) -> Iterator[PassShape]:
    for (threads, occupancy), reserved, ballot_every in product(_BLOCKS, (42, 54), (1, 2)):
        registers = min(168, _REGISTERS // (threads * occupancy))
        items = min(56, (registers - reserved) * 4 // (entry_bytes + 1))
        yield PassShape(threads, items, occupancy, ballot_every, store_group=8)


def _finishes(entry_bytes: int, shared_bytes: int) -> Iterator[FinishShape]:
    blocks = (*_BLOCKS[:-1], (512, 3))
    for (threads, occupancy), bin_share, most in product(blocks, (0.6, 1), (20, 28)):
        registers = _REGISTERS // (threads * occupancy)
        item_bytes = entry_bytes + 2 + 4 * bin_share
        fitting = int(0.9 * shared_bytes / (threads * occupancy * item_bytes))
        if items := min(fitting, (registers - 26) * 4 // entry_bytes, most):
            yield FinishShape(threads, items, int(items * bin_share) // 8 * 8 + 4, occupancy)


def _with_wide_values(row: Row) -> Row:
    def inputs(data: Data) -> tuple[Tensor, Tensor]:
        keys, values = row.inputs(data)
        return keys, values.long()

    return replace(row, inputs=inputs)


def _heavy(key: str) -> list[Row]:
    """Sorts that take many passes."""
    return [replace(row, distribution="zipf") for row in _rows(f"sort-{key}", f"sort-by-key-{key}")]


def _segments_and_merges(table: Table) -> Iterator[Search]:
    def of_int64(width: int) -> list[Row]:
        return [
            replace(
                _ROWS["sort-rows-32"], inputs=lambda data: (in_rows(data.keys("int64"), width),)
            )
        ]

    def tiles(size: int) -> list[PassShape]:
        shapes = product((256, 512), (1, 2))
        return [PassShape(threads, size // threads, 2, every) for threads, every in shapes]

    networks = [NetworkShape(32, occupancy) for occupancy in (12, 16, 20, 24)]
    yield Search("row_sorts", networks, _rows("sort-rows-32", "sort-rows-1024"), entry=4)
    yield Search("row_sorts", networks, of_int64(1024), entry=8)
    yield Search("segment_sorts", tiles(8192), _rows("sort-rows-8192", "sort-ragged"), entry=4)
    yield Search("segment_sorts", tiles(5120), of_int64(1280), entry=8)
    pairs = [TileShape(threads, size, 4) for threads, size in product((256, 512), (32, 64))]
    short_pairs = [TileShape(threads, 32768 // threads, 1024 // threads) for threads in (512, 1024)]
    few_keys, most = _rows("sort-uint32", "sort-ragged"), table.short_rank_sort_up_to
    yield Search("short_rank_sort", [*short_pairs, table.rank_sort], few_keys, [most // 2, most])
    yield Search("rank_sort", pairs, _rows("sort-ragged"), [table.rank_sort_up_to])
    yield Search("long_sort_histogram", _tiles((32, 64)), _rows("sort-rows-131072"))

    long = [
        MergeShape(threads, 136, 1024 // threads, 512, lanes)
        for threads, lanes in product((128, 256), (1, 2, 4))
    ]
    yield Search("merge", long, _rows("sort-less"))
    short = [
        MergeShape(256, size, 4, sort_threads, 16, finds_splits)
        for size, sort_threads, finds_splits in product(
            (20, 36, 68), (256, 512, 1024), (False, True)
        )
    ]
    for most in table.short_merges:
        yield Search("short_merges", short, _rows("sort-less"), [most], most)


def _selections(table: Table) -> Iterator[Search]:
    rows = _rows("topk", "topk-rows")
    of_many = _rows("topk-2048-long-rows", "topk-2048-many-rows")
    for field, served in ("top_few", rows), ("top_many", of_many):
        choices = [
            tuple(
                shape._replace(items=items, batches=shape.batches * shape.items // items)
                for shape in getattr(table, field)
            )
            for items in (4, 8, 16)
        ]
        yield Search(field, choices, served)
    radix = [
        table.topk._replace(threads=threads, items=items, occupancy=1024 // threads)
        for threads, items in product((256, 512), (8, 16))
    ]
    medians = [replace(row, ours=lambda x: up.kth(x, x.shape[-1] // 2)) for row in rows]
    yield Search("topk", radix, medians)


def _sampling(table: Table) -> Iterator[Search]:
    draws = [
        replace(
            _ROWS["sum"],
            inputs=lambda data: (in_rows(data.narrow(data.unit() ** 64 * 12, "float32"), 1 << 17),),
            ours=partial(up.sample, seed=0, top_k=k, top_p=0.9),
        )
        for k in (0, 50)
    ]
    sizes, teams = [1 << 17, 1 << 21, 1 << 24], (4, 8, 16)
    first = [SampleShape(n, team, 1024 // n) for n, team in product((128, 256), teams)]
    yield Search("sampling_groups", first, draws, sizes)
    widest = (SampleShape(n, team, 1) for n, team in product((512, 1024), teams))
    yield Search("sampling", [(*table.sampling[:-1], shape) for shape in widest], draws, sizes)


def _experts() -> Iterator[Search]:
    def tokens(data: Data) -> tuple[Tensor, Tensor, Tensor]:
        x = in_rows(data.addends(), 4096)
        experts = in_rows(data.below(7), 8)[: len(x)].long()
        return x, experts, torch.ones_like(experts, dtype=x.dtype, requires_grad=True)

    def layer(x: Tensor, experts: Tensor, gates: Tensor) -> object:
        rows, _, slots = ut.moe_permute(x, experts, 128)
        return torch.autograd.grad(ut.moe_unpermute(rows, slots, gates), gates, x)

    routing, sizes = [replace(_ROWS["sum"], inputs=tokens, ours=layer)], [1 << 17, 1 << 21, 1 << 24]
    bins = [BinsShape(tiles=tiles, items=n) for tiles, n in product((32, 64, 128), (8, 16))]
    yield Search("partition_few", bins, routing, sizes)
    picks = [PicksShape(*shape) for shape in product((64, 128, 256), (4, 8))]
    for field in "spread_rows", "sum_picks", "dot_picks":
        yield Search(field, picks, routing, sizes)


def _single_launches() -> Iterator[Search]:
    short = [1 << 12, 1 << 16, 1 << 20]
    teams = [TeamsShape(*shape) for shape in product((64, 128, 256), (1, 4, 64), (256, 512))]
    backward = _rows("embedding-backward-float32", "embedding-backward-zipf")
    bags, scatters = _rows("embedding-bag-uniform"), _rows("scatter-uniform", "scatter-zipf")
    yield Search("scatter_few", teams, backward, short)
    yield Search("reduce_few_segments", teams, bags, short)
    yield Search("scatter_atomic", _tiles((32, 64)), scatters)

    def with_columns(data: Data) -> tuple[Tensor, Tensor]:
        return in_rows(data.addends(), 128), in_rows(data.below(7), 128).long()

    along_rows = replace(
        _ROWS["sum"], inputs=with_columns, ours=lambda x, index: ut.scatter_add(x, 1, index, x)
    )
    groups = [GroupsShape(*shape) for shape in product((2048, 4096, 8192), (4, 8))]
    yield Search("scatter_groups", groups, [along_rows])

    (along,) = _rows("linear-recurrence")
    down = replace(along, ours=lambda a, b: ut.linear_recurrence(a, b, 0))
    tiles = [TileShape(threads, size, 1024 // threads) for threads, size in _WHOLE_SEGMENT_TILES]
    yield Search("whole_rows", tiles, [along])
    yield Search("whole_columns", tiles, [down])


def _crossovers() -> Iterator[Search]:
    for field, rows, powers in (
        ("short_sort_below", _heavy("uint32"), range(17, 23)),
        ("short_wide_sort_below", _heavy("uint64"), range(17, 23)),
        ("short_tiles_below", _rows("scan-float32"), range(17, 23)),
        ("short_counts_below", _rows("select", "reduce-by-key"), range(17, 23)),
        ("search_tree_from", _rows("searchsorted"), range(16, 22)),
    ):
        yield Search(field, [3 << power - 1 for power in powers], rows, [1 << k for k in powers])
