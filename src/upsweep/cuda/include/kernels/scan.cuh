// Running totals in one pass over memory.
//
// A block parks a large tile in shared memory, so it holds few registers while it waits for the
// tiles before it (lookback.cuh). Each thread owns a stretch of the tile: it totals the stretch,
// learns what comes before, and rewrites the stretch as running totals.
//
// Invariants:
// - A stretch is an odd number of 16-byte units, so threads never collide in a memory bank.
// - A warp loads, scans and stores the same part of the tile.
// - The order of operations depends on the item type and the position alone.
#pragma once

#include "../block/scan.cuh"
#include "../lookback.cuh"
#include "../prefetch.cuh"
#include "../view_packs.cuh"

namespace upsweep {

// Whether a view's memory holds its items just as a tile does.
template <class View> constexpr bool is_verbatim = false;
template <class T> constexpr bool is_verbatim<Dense<T, true>> = !is_same<T, bool>;

template <class Tuning, class Source, class Operator, class Init, class Out> struct Scan {
  using Item = typename Source::Item;
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  static constexpr int tile_size = threads * items, part_size = warp_size * items;
  // The fewest items that fill whole 16-byte units.
  static constexpr int unit = 16 / lesser<int>(sizeof(Item) & -sizeof(Item), 16);
  static_assert(items % unit == 0);
  using EarlierTiles = LookBack<Item, threads, Tuning::level_bits>;

  struct Shared {
    alignas(16) Item tile[tile_size];
    BlockScan<Item, threads> block;
    typename EarlierTiles::Shared earlier_tiles;
  };

  Source source;
  Operator combine;
  Init init;
  Out out;
  Length length;
  EarlierTiles earlier_tiles;

  UPSWEEP_FN void run(Shared& shared) const {
    const u32 tile = earlier_tiles.take_tile(shared.earlier_tiles);
    const i64 begin = static_cast<i64>(tile) * tile_size, remaining = length.get() - begin;
    if (remaining <= 0) return;
    const int count = lesser<i64>(remaining, tile_size);

    prefetch_later_tile<Tuning::prefetch_bytes, tile_size>(source, begin, begin + remaining);

    const u32 part = warp_index() * part_size;
    load_part(shared.tile + part, begin + part, count - int(part));
    sync_warp();

    Item* const stretch = shared.tile + thread_index() * items;
    const int owned = count - thread_index() * items;
    // Nothing follows a stretch that is not full, so its total is not needed.
    const Item total = owned >= items ? total_of(stretch) : Item{};
    const auto in_tile = shared.block.scan(total, combine, count / items);

    Total<Item> running{};
    if constexpr (is_given<Init>) running = {init.load(0), true};
    running.append(combine, earlier_tiles.before(shared.earlier_tiles, tile, remaining <= tile_size,
                                                 in_tile.total, combine));
    if (owned > 0) running.append(combine, in_tile.before);

    rewrite(stretch, owned, running);
    sync_warp();
    store_part(shared.tile + part, begin + part, count - int(part));
  }

  UPSWEEP_FN void load_part(Item* part, i64 begin, int count) const {
    constexpr int width = lesser(load_width<Source>, pack_within<Item>(16));
    if (count < part_size) {
      UPSWEEP_NO_UNROLL
      for (int i = lane_index(); i < count; i += warp_size) part[i] = source.load(begin + i);
    } else if constexpr (is_verbatim<Source>) {
      each_pack<unit>(part, begin, [&](Item* at, i64 i) { copy_16_bytes_async(at, source.at(i)); });
      await_copies();
    } else {
      each_pack<width>(part, begin,
                       [&](Item* at, i64 i) { write_pack(at, load_pack<width>(source, i)); });
    }
  }

  UPSWEEP_FN void store_part(Item* part, i64 begin, int count) const {
    // A writer may use only some fields, and picking those out of packs makes memory banks collide.
    constexpr bool is_scalar = sizeof(Item) == sizeof(Item::first);
    constexpr int width = is_scalar ? lesser(store_width<Out>, pack_within<Item>(16)) : 1;
    if (count < part_size) {
      UPSWEEP_NO_UNROLL
      for (int i = lane_index(); i < count; i += warp_size) out.store(begin + i, part[i]);
    } else if constexpr (is_selective<Out> && items <= 64) {
      store_selected(part + lane_index(), begin + lane_index());
    } else {
      each_pack<width>(part, begin,
                       [&](Item* at, i64 i) { store_pack(out, i, read_pack<width>(at)); });
    }
  }

  // When few items are written, each lane goes straight to its own. Otherwise lanes keep in step,
  // so that their stores are adjacent.
  UPSWEEP_FN void store_selected(const Item* column, i64 first) const {
    using Rows = Unsigned<(items <= 32 ? 4 : 8)>;
    Rows rows = 0;
    UPSWEEP_UNROLL
    for (int row = 0; row < items; ++row) {
      if (takes(out, first + row * warp_size, column[row * warp_size])) rows |= Rows(1) << row;
    }
    const int taken = count_ones(u32(rows)) + count_ones(u32(u64(rows) >> 32));
    if (ballot(4 * taken > items)) rows = ~0ull >> (64 - items);
    while (rows) {
      const int row = 8 * sizeof(Rows) - 1 - leading_zeros(rows);
      rows ^= Rows(1) << row;
      out.store(first + row * warp_size, column[row * warp_size]);
    }
  }

  // Visits this lane's packs of a warp's part, so that the warp's accesses are adjacent.
  template <int Width, class Visit>
  UPSWEEP_FN static void each_pack(Item* part, i64 begin, Visit visit) {
    const u32 own = lane_index() * Width;
    const i64 first = begin + own;
    UPSWEEP_UNROLL
    for (int row = 0; row < part_size; row += warp_size * Width) {
      if (row + warp_size * Width <= part_size || row + own < part_size) {
        visit(part + own + row, first + row);
      }
    }
  }

  UPSWEEP_FN Item total_of(const Item* stretch) const {
    Total<Item> total{};
    UPSWEEP_UNROLL
    for (int first = 0; first < items; first += unit) {
      const auto pack = read_pack<unit>(stretch + first);
      UPSWEEP_UNROLL
      for (int k = 0; k < unit; ++k) total.append(combine, pack.items[k]);
    }
    return total.value;
  }

  UPSWEEP_FN void rewrite(Item* stretch, int owned, Total<Item> running) const {
    const auto advance = [&](Item& item) {
      const Item earlier = running.value;
      running.append(combine, item);
      item = Tuning::exclusive ? earlier : running.value;
    };
    if (owned < items) {
      UPSWEEP_NO_UNROLL
      for (int k = 0; k < owned; ++k) advance(stretch[k]);
      return;
    }
    UPSWEEP_UNROLL
    for (int first = 0; first < items; first += unit) {
      auto pack = read_pack<unit>(stretch + first);
      UPSWEEP_UNROLL
      for (int k = 0; k < unit; ++k) advance(pack.items[k]);
      write_pack(stretch + first, pack);
    }
  }
};

} // namespace upsweep
