// Splits a sequence into kept and rejected items, both in order, in one pass over memory.
//
// A warp ranks its part of the tile with ballots and packs the items into shared memory: kept
// ones from the front, rejected ones from the back. When the block has learnt how many earlier
// tiles kept (lookback.cuh), each warp writes its items out side by side.
#pragma once

#include "../block/scan.cuh"
#include "../lookback.cuh"
#include "../padding.cuh"
#include "../prefetch.cuh"
#include "../tile.cuh"

namespace upsweep {

template <class Tuning, class Source, class Out, class Rejects, class Count, class Pad>
struct Compact {
  using Flagged = typename Source::Item;
  using Item = decltype(Flagged::rest);
  static constexpr int threads = Tuning::threads, items = Tuning::items, batch = Tuning::batch;
  static constexpr int tile_size = threads * items, part_size = warp_size * items;
  static constexpr int width = lesser(lesser(load_width<Source>, pack_within<Item>(32)), 4);
  static_assert(items % batch == 0 && batch % width == 0);
  using EarlierTiles = LookBack<i64, threads, Tuning::level_bits>;

  struct Shared {
    Item tile[tile_size];
    int kept_by_warp[threads / warp_size];
    typename EarlierTiles::Shared earlier_tiles;
  };

  Source source;
  Out out;
  Rejects rejects;
  Count count;
  Pad padding;
  Length length;
  i64 limit;
  EarlierTiles earlier_tiles;

  UPSWEEP_FN void run(Shared& shared) const {
    const u32 tile = earlier_tiles.take_tile(shared.earlier_tiles);
    const i64 tile_begin = static_cast<i64>(tile) * tile_size;
    const i64 n = length.get(), remaining = n - tile_begin;
    const int offset = warp_index() * part_size;
    const i64 begin = tile_begin + offset;
    padding.past_items(begin, part_size, n, limit);
    if (remaining <= 0 && tile > 0) return;
#ifdef PREFETCH
    prefetch_later_tile<PREFETCH << 20, tile_size>(source, tile_begin, n);
#endif

    const int size = greater(0ll, lesser<i64>(remaining - offset, part_size));
    Item* const part = shared.tile + offset;
    const int kept = size == part_size ? pack_full(part, begin) : pack_partial(part, begin, size);
    if (lane_index() == 0) shared.kept_by_warp[warp_index()] = kept;
#ifdef TARGET_PREFETCH
    if (lane_index() == 0 && size == part_size) prefetch(out.target.target, begin, size);
#endif
    sync_block();

    i64 kept_in_tile = 0, kept_before = 0;
    UPSWEEP_UNROLL
    for (int warp = 0; warp < threads / warp_size; ++warp) {
      if (warp == warp_index()) kept_before = kept_in_tile;
      kept_in_tile += shared.kept_by_warp[warp];
    }
    const bool is_last = remaining <= tile_size;
    const auto earlier =
        earlier_tiles.before(shared.earlier_tiles, tile, is_last, kept_in_tile, Sum{});
    const i64 kept_earlier = earlier.present ? earlier.value : 0;
    kept_before += kept_earlier;
    if (is_last && thread_index() == 0) count.store(0, {kept_earlier + kept_in_tile});

    const int written = lesser<i64>(kept, greater(0ll, limit - kept_before));
#if defined(BATCH)
    UPSWEEP_NO_UNROLL
    for (int row = 0; row < written; row += BATCH * warp_size) {
      typename decltype(out.target)::Item ready[BATCH];
      UPSWEEP_UNROLL
      for (int k = 0; k < BATCH; ++k) {
        const int i = lesser(row + k * warp_size + lane_index(), written - 1);
        ready[k] = out.apply(part[i], out.beside.load(kept_before + i));
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < BATCH; ++k) {
        const int i = row + k * warp_size + lane_index();
        if (i < written) out.target.store(kept_before + i, ready[k]);
      }
    }
#elif defined(ALIGN)
    const int lead = -kept_before & (warp_size - 1);
    if (lane_index() < lesser(lead, written)) out.store(kept_before + lane_index(), part[lane_index()]);
    for (int i = lead + lane_index(); i < written; i += warp_size) out.store(kept_before + i, part[i]);
#else
    for (int i = lane_index(); i < written; i += warp_size) out.store(kept_before + i, part[i]);
#endif
    if constexpr (is_given<Rejects>) {
      for (int i = lane_index(); i < size - kept; i += warp_size) {
        rejects.store(begin - kept_before + i, part[part_size - 1 - i]);
      }
    }
    padding.for_dropped(begin, part_size, n, limit, kept_before, kept);
  }

  // Each of these returns how many items the warp kept.
  UPSWEEP_FN int pack_full(Item* part, i64 begin) const {
    int kept = 0;
    UPSWEEP_NO_UNROLL
    for (int row = 0; row < items; row += batch) {
      const int first = row * warp_size + lane_index() * width;
      const i64 position = begin + first;
      PackOf<width, Source> packs[batch / width];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch / width; ++k) {
        packs[k] = load_pack<width>(source, position + k * warp_size * width);
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < batch / width; ++k) {
        place(part, packs[k], first + k * warp_size * width, true, kept);
      }
    }
    return kept;
  }

  UPSWEEP_FN int pack_partial(Item* part, i64 begin, int size) const {
    int kept = 0;
    each_row(source, begin, size, [&](int i, Flagged flagged) {
      flagged.first &= i < size;
      place(part, Pack<Flagged, 1>{flagged}, i, i < size, kept);
    });
    return kept;
  }

  // Places one pack from each lane. `index` is where the pack lay in the part.
  template <int Width>
  UPSWEEP_FN static void place(Item* part, const Pack<Flagged, Width>& pack, int index,
                               bool is_real, int& kept) {
    int rank = kept;
    UPSWEEP_UNROLL
    for (int k = 0; k < Width; ++k) {
      const u32 keepers = ballot(pack.items[k].first);
      rank += count_ones(keepers & lower_lanes());
      kept += count_ones(keepers);
    }
    UPSWEEP_UNROLL
    for (int k = 0; k < Width; ++k) {
      if (pack.items[k].first) {
        part[rank++] = pack.items[k].rest;
      } else if (is_given<Rejects> && is_real) {
        part[part_size - 1 - (index + k - rank)] = pack.items[k].rest;
      }
    }
  }
};

} // namespace upsweep
