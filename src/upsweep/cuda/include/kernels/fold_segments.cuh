// Scans or totals every segment, in one pass over memory whatever their lengths.
//
// This is the scan of scan.cuh over (has a head, total since the last head), after Blelloch. The
// heads are a bit for each slot of the tile, so the tile holds bare items.
//
// Invariant: the order of operations depends on the item type and the bounds alone.
#pragma once

#include "../segments.cuh"
#include "scan.cuh"

namespace upsweep {

template <class Tuning, class Source, class Operator, class Init, class Out, class Division>
struct FoldSegments {
  using Item = typename Source::Item;
  using Flat = Scan<Tuning, Source, Operator, Absent, Out>;
  static constexpr int threads = Tuning::threads, items = Tuning::items, unit = Flat::unit;
  static constexpr int tile_size = threads * items, head_words = tile_size / 32 + 1;
  static_assert(items <= 32, "a thread's heads fit one word");

  struct Run {
    Item total; // since the last head
    bool has_head;
  };
  struct OnRuns {
    const Operator& combine;
    UPSWEEP_FN Run operator()(const Run& left, const Run& right) const {
      if (right.has_head) return right;
      return {combine(left.total, right.total), left.has_head};
    }
  };
  using EarlierTiles = LookBack<Run, threads, Tuning::level_bits>;

  struct Shared {
    alignas(16) Item tile[tile_size];
    u32 heads[head_words];
    BlockScan<Run, threads> block;
    typename EarlierTiles::Shared earlier_tiles;
  };

  Source source;
  Operator combine;
  Init init;
  Out out;
  Division segments;
  EarlierTiles earlier_tiles; // without state if no segment crosses the edge of a tile

  UPSWEEP_FN void run(Shared& shared) const {
    const bool looks_back = earlier_tiles.state_address != 0;
    const u32 tile = looks_back ? earlier_tiles.take_tile(shared.earlier_tiles) : block_index();
    const i64 begin = static_cast<i64>(tile) * tile_size, remaining = segments.end() - begin;
    if (remaining <= 0) return;
    const int count = lesser<i64>(remaining, tile_size);
    prefetch_later_tile<Tuning::prefetch_bytes, tile_size>(source, begin, begin + remaining);

    const Flat flat{source, combine, {}, out};
    const u32 part = warp_index() * Flat::part_size;
    for (int word = thread_index(); word < head_words; word += threads) shared.heads[word] = 0;
    flat.load_part(shared.tile + part, begin + part, count - int(part));
    const auto span = segments.span_of(begin, count);
    sync_block();

    // Mark the heads, and put each segment's `init` into its first item.
    segments.template each<threads>(span, [&](i64 segment, i64 start, i64) {
      if (start < 0) return;
      atomic_or(shared.heads + (start >> 5), 1u << (start & 31));
      if constexpr (is_given<Init>) {
        shared.tile[start] = combine(init.load(segment), shared.tile[start]);
      }
    });
    sync_block();

    const int first = thread_index() * items, owned = count - first;
    const u32* const words = shared.heads + (first >> 5);
    const u32 heads = (u64(words[1]) << 32 | words[0]) >> (first & 31) & ~0u >> (32 - items);
    Item* const stretch = shared.tile + first;
    const Run own = owned >= items ? Run{total_of(stretch, heads), heads != 0} : Run{};
    const OnRuns on_runs{combine};
    const auto in_tile = shared.block.scan(own, on_runs, count / items);

    Total<Run> before{};
    if (looks_back) {
      before = earlier_tiles.before(shared.earlier_tiles, tile, remaining <= tile_size,
                                    in_tile.total, on_runs);
    }
    if (owned > 0) before.append(on_runs, in_tile.before);
    rewrite(stretch, owned, heads, before.value.total);
    sync_block();

    if constexpr (Tuning::totals) {
      segments.template each<threads>(span, [&](i64 segment, i64, i64 stop) {
        if (stop <= count) out.store(segment, shared.tile[stop - 1]);
      });
    } else {
      if constexpr (Tuning::exclusive) {
        segments.template each<threads>(span, [&](i64 segment, i64 start, i64) {
          if (start >= 0) shared.tile[start] = init.load(segment);
        });
        sync_block();
      }
      flat.store_part(shared.tile + part, begin + part, count - int(part));
    }
  }

  UPSWEEP_FN Item total_of(const Item* stretch, u32 heads) const {
    Item total{};
    UPSWEEP_UNROLL
    for (int first = 0; first < items; first += unit) {
      const auto pack = read_pack<unit>(stretch + first);
      UPSWEEP_UNROLL
      for (int k = 0; k < unit; ++k) {
        const bool restarts = first + k == 0 || heads >> (first + k) & 1;
        total = restarts ? pack.items[k] : combine(total, pack.items[k]);
      }
    }
    return total;
  }

  // A stretch with nothing before it starts with a head, so `running` is then never combined.
  UPSWEEP_FN void rewrite(Item* stretch, int owned, u32 heads, Item running) const {
    const auto advance = [&](Item& item, int k) {
      const Item earlier = running;
      running = heads >> k & 1 ? item : combine(running, item);
      item = Tuning::exclusive ? earlier : running;
    };
    if (owned < items) {
      UPSWEEP_NO_UNROLL
      for (int k = 0; k < owned; ++k) advance(stretch[k], k);
      return;
    }
    UPSWEEP_UNROLL
    for (int first = 0; first < items; first += unit) {
      auto pack = read_pack<unit>(stretch + first);
      UPSWEEP_UNROLL
      for (int k = 0; k < unit; ++k) advance(pack.items[k], first + k);
      write_pack(stretch + first, pack);
    }
  }
};

} // namespace upsweep
