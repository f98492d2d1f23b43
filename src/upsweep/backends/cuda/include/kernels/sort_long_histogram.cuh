// The upfront histogram of segmented Onesweep (sort/long_plan.cuh). A block takes adjacent tiles,
// and flushes its counts after the last of them and at the end of each segment.
#pragma once

#include "../sort/long_plan.cuh"
#include "../warp/scan.cuh"

namespace upsweep {

template <class Tuning, class Order, class Keys> struct SortLongHistogram {
  using Word = typename Order::Word;
  using Count = typename LongPlan<Tuning>::Count;
  static constexpr int threads = Tuning::threads, items = Tuning::items, digits = Tuning::digits;
  static_assert(threads >= radix, "thread d handles digit d");

  struct Shared {
    u32 counts[digits * radix];
  };

  Keys keys;
  LongPlan<Tuning> plan;

  UPSWEEP_FN void run(Shared& shared) const {
    const u64 tiles = plan.tile_count();
    const u32 first = tiles * block_index() / block_count();
    const u32 end = tiles * (block_index() + 1) / block_count();
    if (first == end) return;
    const int thread = thread_index();
    for (int bin = thread; bin < digits * radix; bin += threads) shared.counts[bin] = 0;
    sync_block();

    u64 varying = 0;
    LongTile tile = plan.tile(first);
    for (u32 number = first; number < end; ++number) {
      const LongTile next = plan.tile(lesser(number + 1, end - 1));
      if (thread < radix)
        global_pointer<Count>(plan.status_address)[i64(number) * radix + thread] = 0;
      if (thread == 0) prefetch(keys, next.segment_start + next.offset, next.count);
      varying |= count_keys(shared, tile);
      if (number + 1 == end || next.segment != tile.segment) flush(shared, tile.segment);
      tile = next;
    }

    varying = warp_reduce(varying, BitwiseOr{});
    UPSWEEP_UNROLL
    for (int half = 0; half < divide_up(digits, 4); ++half) {
      u32* const noted = plan.totals().varying + half;
      const u32 bits = varying >> 32 * half;
      if (lane_index() == 0 && bits & ~load_relaxed(noted)) atomic_or(noted, bits);
    }
  }

  // Returns the bits in which this thread's keys differ from the segment's first.
  UPSWEEP_FN Word count_keys(Shared& shared, const LongTile& tile) const {
    const Word first = Order::rank_of(keys.load(tile.segment_start));
    const auto own = from(keys, tile.segment_start + tile.offset);
    const int count = tile.count;
    Word varying = 0;
    UPSWEEP_NO_UNROLL
    for (int slot = thread_index(); slot < count; slot += threads * items) {
      typename Keys::Item loaded[items];
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) loaded[k] = own.load(lesser(slot + k * threads, count - 1));
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) {
        if (slot + k * threads >= count) break;
        const Word rank = Order::rank_of(loaded[k]);
        varying |= rank ^ first;
        UPSWEEP_UNROLL
        for (int digit = 0; digit < digits; ++digit) {
          atomic_add(shared.counts + digit * radix + digit_at(rank, digit * digit_bits), 1u);
        }
      }
    }
    return varying;
  }

  UPSWEEP_FN void flush(Shared& shared, u32 segment) const {
    sync_block();
    for (int bin = thread_index(); bin < digits * radix; bin += threads) {
      u32& counted = shared.counts[bin];
      if (counted) atomic_add(plan.counts(segment, 0) + bin, static_cast<Count>(counted));
      counted = 0;
    }
    sync_block();
  }
};

} // namespace upsweep
