// Merge Path partitioning by k-ary search: a team of adjacent lanes finds where the path enters
// each tile. More lanes read more, but wait for fewer rounds of loads.
#pragma once

#include "../warp/exchange.cuh"
#include "path.cuh"

namespace upsweep {

// As `taken_from_a`, but each round leaves one of `Lanes + 1` parts. The whole warp calls it.
template <int Lanes, class Pair, class Less>
UPSWEEP_FN i64 split_at(const Pair& pair, i64 rank, const Less& less) {
  const int lane = thread_index() % Lanes;
  const u32 team = ~0u >> (warp_size - Lanes) << (lane_index() - lane);
  i64 low = greater(0ll, rank - pair.b_size), high = lesser(rank, pair.a_size);
  while (ballot(low < high)) {
    const i64 step = static_cast<u64>(high - low) / (Lanes + 1) + 1;
    const i64 probe = low + step * (lane + 1) - 1;
    const bool a_leads = probe < high && !less(pair.b.load(rank - 1 - probe), pair.a.load(probe));
    low += step * count_ones(ballot(a_leads) & team);
    high = lesser(high, low + step - 1);
  }
  return low;
}

// An inconsistent comparison can give splits that cross, so that tiles would share some items and
// miss others.
UPSWEEP_FN bool cross(i64 split, i64 next, int tile_size) {
  return static_cast<u64>(next - split) > tile_size;
}

} // namespace upsweep
