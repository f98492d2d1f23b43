// Rank sort (enumeration sort): each key counts the keys of its segment that go before it. For an
// input too short to fill the GPU, this quadratic work takes the least time.
//
// A block places 32 adjacent keys, one for each lane, and its warps divide the comparisons.
//
// Each block reads the keys for itself. If they change meanwhile, some of the output may be left
// unwritten, so a caller must check a sorted position before it indexes with it.
#pragma once

#include "../segments.cuh"
#include "../sort/order.cuh"

namespace upsweep {

template <class Tuning, class Order, class Keys, class Values, class OutKeys, class OutValues,
          class Segmentation>
struct RankSort {
  using Rank = Choose<(Order::bits > 32), u64, u32>;
  static constexpr int threads = Tuning::threads, warps = threads / warp_size;
  static constexpr int items = Tuning::items, batch = 8, tile_size = threads * items;

  struct Shared {
    Rank ranks[tile_size];
    u32 before[warp_size];
  };

  Keys keys;
  Values values;
  OutKeys out_keys;
  OutValues out_values;
  Segmentation segments;

  UPSWEEP_FN void run(Shared& shared) const {
    const int first = block_index() * warp_size, end = segments.end();
    if (first >= end) return;
    const int own = lesser(first + lane_index(), end - 1);
    const auto key = keys.load(own);
    const auto value = values.load(own);
    const Extent segment = segments.around(own);
    const int start = segment.start, stop = segment.stop;
    if (warp_index() == 0) shared.before[lane_index()] = 0;

    const int last_stop = shuffle(stop, warp_size - 1);
    UPSWEEP_NO_UNROLL
    for (int begin = shuffle(start, 0); begin < last_stop; begin += tile_size) {
      load_ranks(shared, begin, lesser(last_stop - begin, tile_size));
      sync_block();
      const Rank rank = Order::rank_of(key);
      const u32 before =
          count(shared, start - begin, own - begin, [=](Rank other) { return other <= rank; }) +
          count(shared, own + 1 - begin, stop - begin, [=](Rank other) { return other < rank; });
      atomic_add(shared.before + lane_index(), before);
      sync_block();
    }

    if (thread_index() >= lesser(end - first, warp_size)) return;
    out_keys.store(start + shared.before[lane_index()], key);
    out_values.store(start + shared.before[lane_index()], value);
  }

  UPSWEEP_FN void load_ranks(Shared& shared, int begin, int size) const {
    typename Keys::Item loaded[items];
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) {
      loaded[k] = keys.load(begin + lesser(thread_index() + k * threads, size - 1));
    }
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k)
      shared.ranks[thread_index() + k * threads] = Order::rank_of(loaded[k]);
  }

  // Of this warp's part of the slots from `start` to `stop`, which may reach beyond the tile.
  template <class Precedes>
  UPSWEEP_FN static u32 count(const Shared& shared, int start, int stop, Precedes precedes) {
    const int end = lesser(stop, tile_size);
    int slot = greater(start, 0) + warp_index();
    u32 found = 0;
    UPSWEEP_NO_UNROLL
    for (; slot + (batch - 1) * warps < end; slot += batch * warps) {
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) found += precedes(shared.ranks[slot + k * warps]);
    }
    UPSWEEP_NO_UNROLL
    for (; slot < end; slot += warps) found += precedes(shared.ranks[slot]);
    return found;
  }
};

} // namespace upsweep
