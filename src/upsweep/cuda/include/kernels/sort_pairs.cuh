// Sorts the segments of a sequence that is too short to fill the card, in the least time rather
// than with the least work: a warp for each key counts the keys of its segment that go before it.
#pragma once

#include "../segments.cuh"
#include "../sort/order.cuh"
#include "../warp/scan.cuh"

namespace upsweep {

template <class Tuning, class Order, class Keys, class Values, class OutKeys, class OutValues,
          class Division>
struct SortPairs {
  static constexpr int batch = 8;
  struct Shared {};

  Keys keys;
  Values values;
  OutKeys out_keys;
  OutValues out_values;
  Division segments;

  UPSWEEP_FN void run(Shared&) const {
    const int own = block_index() * (Tuning::threads / warp_size) + warp_index();
    if (own >= segments.end()) return;
    const auto key = keys.load(own);
    const auto value = values.load(own);
    const i64 segment = segments.holding(own);
    const int start = segments.bound(segment), stop = segments.bound(segment + 1);

    const auto rank = Order::rank_of(key);
    const auto precedes = [&](int other) {
      return pair_less(Order::rank_of(keys.load(other)), other, rank, own);
    };
    u32 before = 0;
    int other = start + lane_index();
    UPSWEEP_NO_UNROLL
    for (; other + (batch - 1) * warp_size < stop; other += batch * warp_size) {
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) before += precedes(other + k * warp_size);
    }
    // A key does not go before itself, so its own position stands in for those past the end.
    UPSWEEP_UNROLL
    for (int k = 0; k < batch - 1; ++k, other += warp_size)
      before += precedes(other < stop ? other : own);

    before = warp_reduce(before, Sum{});
    if (lane_index() > 0) return;
    out_keys.store(start + before, key);
    out_values.store(start + before, value);
  }
};

} // namespace upsweep
