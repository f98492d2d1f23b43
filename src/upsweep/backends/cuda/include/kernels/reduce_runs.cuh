// Single-pass reduce-by-key: the first key and the total of each run.
//
// An exclusive segmented scan (runs.cuh) leaves at each head the total of the run before it. A
// thread scans its own items, and then corrects only its first head. A warp lists its heads and its
// lanes take them in order, so their stores coalesce. Keys are not kept in shared memory: those of
// the heads are read again, from the cache.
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
  static constexpr int batch = lesser(pack_within<Key>(32), Tuning::batch), window = Tuning::window;
  static_assert(window % (batch * warp_size) == 0 && tile_size <= 1 << 16);
  using Bits = HeadBits<items>;
  using Partial = Run<Value, Unsigned<Tuning::count_size>>;
  using Tiles = LookBack<Partial, threads, Tuning::level_bits>;

  struct Shared {
    Tile<Value, threads, items> tile;
    HeadExchange<threads, items> heads;
    u16 listed[threads / warp_size][window];
    BlockScan<Partial, threads> block;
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
  Statuses statuses;

  // Where in the tile a warp's heads are, by their rank. It holds a window of ranks at a time.
  struct HeadList {
    u16* positions;
    Bits unlisted; // of this lane
    int next_rank; // of the first of those

    UPSWEEP_FN void list_from(int first_rank) {
      const int count = lesser(count_ones(unlisted), first_rank + window - next_rank);
      u16* const own = positions + (next_rank - first_rank);
      sync_warp();
      UPSWEEP_NO_UNROLL
      for (int k = 0; k < count; ++k) {
        own[k] = thread_index() * items + lowest_one(unlisted);
        unlisted &= unlisted - 1;
      }
      next_rank += greater(count, 0);
      sync_warp();
    }

    UPSWEEP_FN int position(u32 rank) const { return positions[rank % window]; }
  };

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 n = length.get();
    if (n == 0 && block_index() == 0 && thread_index() == 0) count.store(0, {0});
    padding.template past_items<threads>(n, limit);
    Tiles tiles(shared.tiles, statuses, tiles_of<tile_size>(n));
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
    const Partial own{rewrite_runs<true>(shared.tile, owned, heads | 1, Value{}, combine),
                      u32(own_heads)};
    const OnRuns<Operator> on_runs{combine};
    const auto in_tile = shared.block.scan(own, on_runs, size / items);

    // The first keys are on their way during the look-back.
    const int through = warp_inclusive_scan(own_heads, Sum{});
    const int warp_heads = shuffle(through, warp_size - 1);
    HeadList list{shared.listed[warp_index()], heads, through - own_heads};
    list.list_from(0);
    Pack<Key, batch> keys{};
    if (warp_heads > 0) keys = keys_from(0, list, begin, warp_heads);

    auto before = tiles.before(in_tile.total, on_runs);
    if (owned > 0) before.append(on_runs, in_tile.before);
    if (heads && before.present) {
      const int first = lowest_one(heads);
      Value& closed = shared.tile.own_items()[first];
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

    // The head just past the limit still closes a run within it.
    const int wanted = lesser<i64>(warp_heads, greater(limit - first_run, -1ll) + 1);
    const int opened = lesser<i64>(wanted, limit - first_run), unclosed = first_run == 0;
    UPSWEEP_NO_UNROLL
    for (int first = 0; first < wanted; first += batch * warp_size) {
      if (first > 0) {
        if (first % window == 0) list.list_from(first);
        keys = keys_from(first, list, begin, warp_heads);
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const int rank = first + k * warp_size + lane_index();
        if (rank < opened) out_keys.store(first_run + rank, keys.items[k]);
        if (rank < unclosed || rank >= wanted) continue;
        out_totals.store(first_run + rank - 1, shared.tile.items[list.position(rank)]);
      }
    }
  }

  // Lanes past the warp's last head read its key again: a branch would serialise the loads.
  UPSWEEP_FN Pack<Key, batch> keys_from(int first_rank, const HeadList& list, i64 begin,
                                        int warp_heads) const {
    Pack<Key, batch> keys;
    UPSWEEP_UNROLL
    for (int k = 0; k < batch; ++k) {
      const int rank = lesser(first_rank + k * warp_size + lane_index(), warp_heads - 1);
      keys.items[k] = flagged.load(begin + list.position(rank)).rest;
    }
    return keys;
  }
};

} // namespace upsweep
