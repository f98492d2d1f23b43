// Adds a warp's items to a table of totals that is its own, in order and with no atomics.
#pragma once

#include "../pack.cuh"
#include "exchange.cuh"

namespace upsweep {

// Of `peers`, keeps the lanes whose numbers agree with this lane's in their low `bits`.
template <int N> UPSWEEP_FN void match(const Pack<int, N>& numbers, int bits, u32 (&peers)[N]) {
  constexpr int together = 5; // one instruction turns so many bits into predicates
  int low = 0;
  UPSWEEP_NO_UNROLL
  for (; low + together - 1 <= bits; low += together) {
    UPSWEEP_UNROLL
    for (int k = 0; k < N; ++k) {
      const u32 part = numbers.items[k] >> low;
      UPSWEEP_UNROLL
      for (int bit = 0; bit < together; ++bit) peers[k] &= lanes_sharing_bit(part, 1u << bit);
    }
  }
  UPSWEEP_NO_UNROLL
  for (; low < bits; ++low) {
    UPSWEEP_UNROLL
    for (int k = 0; k < N; ++k) peers[k] &= lanes_sharing_bit(numbers.items[k], 1u << low);
  }
}

// Item `k` of a lane is the warp's item `k * warp_size + lane`, and the first `size` count.
template <int Together, class Item, int N, class Operator>
UPSWEEP_FN void add_by_number(Item* totals, const Pack<int, N>& numbers, int bits,
                              Pack<Item, N> values, int size, const Operator& combine) {
  const int lane = lane_index();
  u32 peers[N];
  UPSWEEP_UNROLL
  for (int k = 0; k < N; ++k) peers[k] = ~0u;
  if (size < N * warp_size) {
    UPSWEEP_UNROLL
    for (int k = 0; k < N; ++k) {
      const bool counts = k * warp_size + lane < size;
      peers[k] = ballot(counts) * counts;
    }
  }
  match(numbers, bits, peers);

  const u32 lower = lower_lanes();
  UPSWEEP_UNROLL
  for (int first = 0; first < N; first += Together) {
    // Pointer jumping: a value is the total of the lane's peers after `before`, up to itself.
    Item* const own = values.items + first;
    int before[Together], all = -1;
    UPSWEEP_UNROLL
    for (int k = 0; k < Together; ++k) {
      all &= before[k] = 31 - leading_zeros(peers[first + k] & lower);
    }
    while (ballot(all >= 0)) {
      all = -1;
      UPSWEEP_UNROLL
      for (int k = 0; k < Together; ++k) {
        const Item earlier = shuffle(own[k], before[k]);
        const int further = shuffle(before[k], before[k]);
        if (before[k] >= 0) own[k] = combine(earlier, own[k]), before[k] = further;
        all &= before[k];
      }
    }
    UPSWEEP_UNROLL
    for (int k = 0; k < Together; ++k) {
      Item& total = totals[numbers.items[first + k]];
      if (peers[first + k] >> lane == 1) total = combine(total, own[k]); // the last of its peers
      sync_warp();
    }
  }
}

} // namespace upsweep
