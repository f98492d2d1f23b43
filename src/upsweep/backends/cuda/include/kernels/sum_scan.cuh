// Single-pass running float sums of a sequence, or of rows of one width (sum/order.cuh).
//
// The data moves as in scan.cuh, but a tile is a window (sum/window.cuh), and a thread's range is a
// power of two. The thread reduces its range, and learns its lefts in the warp and the block. It
// scans the range a batch at a time, and adds those lefts one by one. By then the earlier tiles
// have mostly published their totals. Those are the same for the whole tile, so they are added on
// the way out.
#pragma once

#include "../prefetch.cuh"
#include "../sum/lookback.cuh"
#include "../sum/tile.cuh"

namespace upsweep {

template <class Tuning, class Source, class Init, class Out> struct SumScan {
  using Item = typename Source::Item;
  static constexpr int threads = Tuning::threads, items = Tuning::items,
                       warps = threads / warp_size;
  static constexpr int batch = Tuning::batch, batches = items / batch;
  using Tile = WindowTile<Item, threads, items, Tuning::aligned, Tuning::packed>;
  using Slots = typename Tile::Slots;
  using Tiles = SumLookBack<Item, threads, Tuning::level_bits>;

  struct Shared {
    Tile tile;
    Item warp_totals[warps];
    typename Tiles::Shared tiles;
  };

  Source source;
  Init init;
  Out out;
  Length length; // of a row
  i64 count;
  Statuses statuses; // none, with a block for each tile, if a row fits a tile

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 width = length.get(), rows = Tuning::one_row ? 1 : count;
    const u32 each = tiles_of<Slots::size>(width);
    const bool is_short = !Tuning::one_row && each == 1;
    const int levels = is_short ? levels_for(width) : 0;
    const u32 all = is_short ? tiles_of<Slots::size>(rows << levels) : rows * each;
    for (Tiles tiles(shared.tiles, statuses, all); tiles.has_tile(); tiles.advance()) {
      const u32 row = Tuning::one_row ? 0 : tiles.tile / each, rank = tiles.tile - row * each;
      const Slots window = is_short ? Slots::of_rows(tiles.tile, rows, width, levels)
                                    : Slots::of_part(row, rank, width);
      scan_tile(shared, tiles, window, rank, rank + 1 < each, rows * width);
    }
  }

  UPSWEEP_FN void scan_tile(Shared& shared, const Tiles& tiles, const Slots& window, u32 rank,
                            bool goes_on, i64 n) const {
    prefetch_later_tile<Tuning::prefetch_bytes, Slots::size>(source, window.origin, n);
    shared.tile.load_part(source, window);

    // An empty slot holds anything, but is left of no item.
    const int first = thread_index() * items, levels = window.levels;
    Pack<Item, batches> in_range;
    UPSWEEP_UNROLL
    for (int k = 0; k < batches; ++k) {
      in_range.items[k] = pack_total(shared.tile.template read<batch>(first + k * batch));
    }
    upsweep_pack(in_range);
    LaneLefts<Item, 5> in_warp;
    const Item of_warp =
        in_warp.find(in_range.items[batches - 1], lane_index(), levels - log2_of(items));
    if (lane_index() == 0) shared.warp_totals[warp_index()] = of_warp;
    sync_block();
    LaneLefts<Item, log2_of(warps)> in_block;
    const Item total = in_block.find(shared.warp_totals[lane_index() % warps], warp_index(),
                                     levels - log2_of(items) - 5);
    if (goes_on) tiles.publish(total);

    UPSWEEP_UNROLL
    for (int k = 0; k < batches; ++k) {
      const int slot = first + k * batch;
      if (!window.holds(slot)) continue;
      auto pack = shared.tile.template read<batch>(slot);
      scan_pack(pack, levels);
      if constexpr (Tuning::exclusive) shift_pack(pack, levels);
      UPSWEEP_UNROLL
      for (int level = 0; level < log2_of(batches); ++level) {
        if (k >> level & 1 && level + log2_of(batch) < levels) {
          add_left(in_range.items[(k >> level << level) - 1], pack);
        }
      }
      if (levels > log2_of(items)) in_warp.add_to(pack);
      if (levels > log2_of(items) + 5) in_block.add_to(pack);
      if constexpr (is_given<Init>) {
        if (rank == 0) add_init(window, slot, pack);
      }
      shared.tile.write(slot, pack);
    }

    tiles.find_lefts(rank, goes_on, total);
    const bool is_large = Tuning::streamed_from > 0 && n >= Tuning::streamed_from / sizeof(Item);
    shared.tile.store_part(out, window, is_large, [&](auto& pack) {
      tiles.add_lefts(rank, pack);
      if constexpr (is_given<Init>) {
        if (rank > 0) add_left(init.load(window.row(0)), pack);
      }
    });
  }

  UPSWEEP_FN void add_init(const Slots& window, int slot, Pack<Item, batch>& pack) const {
    if (window.levels >= log2_of(batch)) return add_left(init.load(window.row(slot)), pack);
    UPSWEEP_UNROLL
    for (int k = 0; k < batch; ++k) {
      pack.items[k] = plus(init.load(lesser(window.row(slot + k), count - 1)), pack.items[k]);
    }
  }
};

} // namespace upsweep
