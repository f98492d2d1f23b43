// The first key and the total of each run, in one pass over memory.
//
// An exclusive scan of the runs (runs.cuh) leaves at each head the total of the run that it closes.
// A thread scans its stretch alone, and then corrects only its first head. The lanes of a warp then
// take its heads in order, so their stores are adjacent. Keys do not rest on chip: those of the
// heads are read again, from the cache. Where runs are short, the lanes take positions instead.
//
// Invariants:
// - Position 0 is a head.
// - The order of operations depends on the tile's shape, the heads and the position alone.
#pragma once

#include "../block/scan.cuh"
#include "../lookback.cuh"
#include "../padding.cuh"
#include "../runs.cuh"

namespace upsweep {

template <class Tuning, class Heads, class Values, class Operator, class OutKeys, class OutTotals,
          class Count, class Pad>
struct ReduceRuns {
  using Key = decltype(Heads::Item::rest);
  using Value = typename Values::Item;
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  static constexpr int tile_size = threads * items, part_size = warp_size * items;
  using Bits = HeadBits<items>;
  using Stretch = Run<Value, Unsigned<Tuning::count_size>>;
  using Tiles = LookBack<Stretch, threads, Tuning::level_bits>;

  struct Shared {
    Tile<Value, threads, items> tile;
    HeadExchange<threads, items> heads;
    BlockScan<Stretch, threads> block;
    typename Tiles::Shared tiles;
  };

  Heads flagged;
  Values values;
  Operator combine;
  OutKeys out_keys;
  OutTotals out_totals;
  Count count;
  Pad padding;
  Length length;
  i64 limit;
  i64 state_address;

  // The heads of a warp's part of the tile.
  struct WarpHeads {
    Bits own;
    int below; // in lower lanes

    // Where in the tile the head of this rank is. All lanes ask at once.
    UPSWEEP_FN int position(int rank) const {
      int owner = 0;
      UPSWEEP_UNROLL
      for (int step = warp_size / 2; step > 0; step /= 2) {
        if (shuffle(below, owner + step) <= rank) owner += step;
      }
      const int k = nth_one(shuffle(own, owner), rank - shuffle(below, owner));
      return (warp_index() * warp_size + owner) * items + k;
    }
  };

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 n = length.get();
    if (n == 0 && block_index() == 0 && thread_index() == 0) count.store(0, {0});
    padding.template past_items<threads>(n, limit);
    Tiles tiles(shared.tiles, state_address, tiles_of<tile_size>(n));
    for (; tiles.has_tile(); tiles.advance()) reduce_tile(shared, tiles, n);
  }

  UPSWEEP_FN void reduce_tile(Shared& shared, Tiles& tiles, i64 n) const {
    const i64 begin = static_cast<i64>(tiles.tile) * tile_size;
    const int size = lesser<i64>(n - begin, tile_size);
    shared.tile.start_part(values, begin, size);
    const Bits heads = shared.heads.load(flagged, begin, size);
    shared.tile.await_part();

    const int owned = size - thread_index() * items;
    const int own_heads = count_ones(heads);
    const Stretch own{rewrite_runs<true>(shared.tile, owned, heads | 1, Value{}, combine),
                      u32(own_heads)};
    const OnRuns<Operator> on_runs{combine};
    const auto in_tile = shared.block.scan(own, on_runs, size / items);

    // The first keys are on their way during the look-back.
    const int through = warp_inclusive_scan(own_heads, Sum{});
    const int warp_heads = shuffle(through, warp_size - 1);
    const WarpHeads finder{heads, through - own_heads};
    int position = finder.position(lane_index());
    Key key = lane_index() < warp_heads ? flagged.load(begin + position).rest : Key{};

    auto before = tiles.before(in_tile.total, on_runs);
    if (owned > 0) before.append(on_runs, in_tile.before);
    if (heads && before.present) {
      const int first = count_ones(Bits(~heads & (heads - 1)));
      Value& closed = shared.tile.stretch()[first];
      closed = first == 0 ? before.value.total : combine(before.value.total, closed);
    }
    const i64 first_run = shuffle(before.present ? before.value.heads : 0, 0);
    if (tiles.is_last() && 0 < owned && owned <= items) {
      before.append(on_runs, own);
      const i64 runs = before.value.heads;
      count.store(0, {runs});
      if (runs <= limit) out_totals.store(runs - 1, before.value.total);
    }
    sync_warp();

    padding.for_dropped(begin + warp_index() * part_size, part_size, n, limit, first_run,
                        warp_heads);

    if (warp_heads * Tuning::short_runs_below > part_size) {
      return store_short_runs(shared, heads, begin, size, first_run);
    }
    const int wanted = lesser<i64>(warp_heads, greater(limit - first_run, -1ll) + 1);
    UPSWEEP_NO_UNROLL
    for (int row = 0; row < wanted; row += warp_size) {
      const int rank = row + lane_index();
      if (row > 0) {
        position = finder.position(rank);
        if (rank < wanted) key = flagged.load(begin + position).rest;
      }
      if (rank < wanted) store_head(shared, first_run + rank, key, position);
    }
  }

  UPSWEEP_FN void store_short_runs(Shared& shared, Bits heads, i64 begin, int size, i64 run) const {
    constexpr int batch = lesser(pack_within<Key>(32), 4);
    const int part = warp_index() * part_size;
    UPSWEEP_NO_UNROLL
    for (int first = lane_index(); first < part_size && run <= limit; first += batch * warp_size) {
      Key keys[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        keys[k] = flagged.load(begin + lesser(part + first + k * warp_size, size - 1)).rest;
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const u32 at = first + k * warp_size;
        const bool is_head =
            shuffle(heads, at / items % warp_size) >> at % items & (at < part_size);
        const u32 row = ballot(is_head);
        const i64 own = run + count_ones(row & lower_lanes());
        if (is_head && own <= limit) store_head(shared, own, keys[k], part + at);
        run += count_ones(row);
      }
    }
  }

  // A head opens this run, which may be the first past the limit, and closes the one before.
  UPSWEEP_FN void store_head(Shared& shared, i64 run, const Key& key, int position) const {
    if (run < limit) out_keys.store(run, key);
    if (run > 0) out_totals.store(run - 1, shared.tile.items[position]);
  }

  // The place of the set bit that has `rank` others below it.
  UPSWEEP_FN static int nth_one(Bits bits, int rank) {
    int place = 0;
    UPSWEEP_UNROLL
    for (int step = 4 * sizeof(Bits); step > 0; step /= 2) {
      const int lower = count_ones(u32(bits >> place) & ~0u >> (32 - step));
      if (lower <= rank) place += step, rank -= lower;
    }
    return place;
  }
};

} // namespace upsweep
