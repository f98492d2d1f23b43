// Single-pass stream compaction: splits a sequence stably into selected and rejected items.
//
// A warp ranks its part of the tile with ballots and packs the items into shared memory: selected
// ones from the front, rejected ones from the back. The block looks back (lookback.cuh) for the
// number that earlier tiles selected, and each warp then writes its items with coalesced stores.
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
  using Tiles = LookBack<Unsigned<Tuning::count_size>, threads, Tuning::level_bits>;

  struct Shared {
    Item tile[tile_size];
    int selected_by_warp[threads / warp_size];
    typename Tiles::Shared tiles;
  };

  Source source;
  Out out;
  Rejects rejects;
  Count count;
  Pad padding;
  Length length;
  i64 limit;
  Statuses statuses;

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 n = length.get();
    if (n == 0 && block_index() == 0 && thread_index() == 0) count.store(0, {0});
    padding.template past_items<threads>(n, limit);
    Tiles tiles(shared.tiles, statuses, tiles_of<tile_size>(n));
    for (; tiles.has_tile(); tiles.advance()) compact_tile(shared, tiles, n);
  }

  UPSWEEP_FN void compact_tile(Shared& shared, Tiles& tiles, i64 n) const {
    const int offset = warp_index() * part_size;
    const i64 begin = static_cast<i64>(tiles.tile) * tile_size + offset;
    const int size = greater(0ll, lesser<i64>(n - begin, part_size));
    prefetch_later_tile<Tuning::prefetch_bytes, tile_size>(source, begin, n);
    Item* const part = shared.tile + offset;
    const int selected =
        size == part_size ? pack_full(part, begin) : pack_partial(part, begin, size);
    if (lane_index() == 0) shared.selected_by_warp[warp_index()] = selected;
    sync_block();

    int in_tile = 0, in_lower_warps = 0;
    UPSWEEP_UNROLL
    for (int warp = 0; warp < threads / warp_size; ++warp) {
      if (warp == warp_index()) in_lower_warps = in_tile;
      in_tile += shared.selected_by_warp[warp];
    }
    const auto earlier = tiles.before(in_tile, Sum{});
    const i64 in_earlier_tiles = earlier.present ? earlier.value : 0;
    const i64 selected_before = in_earlier_tiles + in_lower_warps;
    if (tiles.is_last() && thread_index() == 0) count.store(0, {in_earlier_tiles + in_tile});

    store_rows<Tuning::store_batch>(out, selected_before, part,
                                    lesser<i64>(selected, greater(0ll, limit - selected_before)));
    if constexpr (is_given<Rejects>) {
      for (int i = lane_index(); i < size - selected; i += warp_size) {
        rejects.store(begin - selected_before + i, part[part_size - 1 - i]);
      }
    }
    padding.for_dropped(begin, part_size, n, limit, selected_before, selected);
  }

  // Each of these returns how many items the warp selected.
  UPSWEEP_FN int pack_full(Item* part, i64 begin) const {
    int selected = 0;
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
        place(part, packs[k], first + k * warp_size * width, true, selected);
      }
    }
    return selected;
  }

  UPSWEEP_FN int pack_partial(Item* part, i64 begin, int size) const {
    int selected = 0;
    each_row(source, begin, size, [&](int i, Flagged flagged) {
      flagged.first &= i < size;
      place(part, Pack<Flagged, 1>{flagged}, i, i < size, selected);
    });
    return selected;
  }

  // Places one pack from each lane. `index` is where the pack lay in the part.
  template <int Width>
  UPSWEEP_FN static void place(Item* part, const Pack<Flagged, Width>& pack, int index,
                               bool is_real, int& selected) {
    int rank = selected;
    UPSWEEP_UNROLL
    for (int k = 0; k < Width; ++k) {
      const u32 owners = ballot(pack.items[k].first);
      rank += count_ones(owners & lower_lanes());
      selected += count_ones(owners);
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
