// Lists the tiles of the long segments (sort/long_plan.cuh). A thread looks at each segment, and
// its warp helps with any that is long.
#pragma once

#include "../segments.cuh"
#include "../sort/long_plan.cuh"

namespace upsweep {

template <class Tuning, class Segmentation> struct SortLongList {
  struct Shared {};

  Segmentation segments;
  LongPlan<Tuning> plan;
  i64 longest_short, tile_size;

  UPSWEEP_FN void run(Shared&) const {
    if (block_count() == 1) {
      if (thread_index() == 0) plan.totals() = {};
      sync_block();
    }
    const i64 segment = static_cast<i64>(block_index()) * Tuning::threads + thread_index();
    const i64 start = segments.bound(lesser(segment, segments.count));
    const i64 size = segments.bound(lesser(segment + 1, segments.count)) - start;
    const bool is_long = size > longest_short;
    const u64 listed =
        is_long ? atomic_add(&plan.totals().listed, 1ull << 32 | divide_up(size, tile_size)) : 0;

    for (u32 lanes = ballot(is_long); lanes; lanes &= lanes - 1) {
      const int lane = lowest_one(lanes);
      list(shuffle(start, lane), shuffle(size, lane), shuffle(listed, lane));
    }
  }

  UPSWEEP_FN void list(i64 start, i64 size, u64 listed) const {
    const u32 segment = listed >> 32, first_tile = listed;
    for (u32 tile = lane_index(); tile * tile_size < size; tile += warp_size) {
      const i64 offset = tile * tile_size;
      const u32 count = lesser(size - offset, tile_size);
      plan.tile(first_tile + tile) = {start, size, offset, count, segment};
    }
    UPSWEEP_UNROLL
    for (int bin = 0; bin < Tuning::digits * radix; bin += warp_size) {
      plan.counts(segment, 0)[bin + lane_index()] = 0;
    }
  }
};

} // namespace upsweep
