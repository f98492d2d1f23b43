// Finds where the merge path enters each tile of kernels/merge.cuh. Some adjacent lanes search for
// each tile: more of them read more, but wait for fewer rounds of loads.
//
// An inconsistent comparison can give splits that cross, so that tiles would share some items and
// miss others. Blocks overlap by one tile, which lets each check all its neighbours and raise a
// flag.
#pragma once

#include "../merge/pairs.cuh"
#include "../warp/exchange.cuh"

namespace upsweep {

template <class Tuning, class Pairs, class Less> struct MergeSplits {
  static constexpr int lanes = Tuning::lanes, tiles = Tuning::threads / lanes;

  struct Shared {
    i64 taken[tiles];
  };

  Pairs pairs;
  Less less;
  i64 splits;
  i64 crossed; // or 0

  UPSWEEP_FN void run(Shared& shared) const {
    const int own = thread_index() / lanes;
    const i64 tile = static_cast<i64>(block_index()) * (tiles - 1) + own;
    const bool is_real = tile * Tuning::tile_size < pairs.length();
    const i64 position = is_real ? tile * Tuning::tile_size : 0;
    const auto pair = pairs.around(position);
    const i64 rank = position - pair.begin, taken = search(pair, rank);

    const bool leads = thread_index() % lanes == 0;
    if (leads) shared.taken[own] = taken;
    if (leads && is_real && own < tiles - 1) global_pointer<i64>(splits)[tile] = taken;
    sync_block();
    if (crossed && leads && own > 0 && rank > 0 &&
        static_cast<u64>(taken - shared.taken[own - 1]) > Tuning::tile_size) {
      atomic_or(global_pointer<u32>(crossed), 1u);
    }
  }

  // As `taken_from_a`, but each round leaves one of `lanes + 1` parts.
  template <class Pair> UPSWEEP_FN i64 search(const Pair& pair, i64 rank) const {
    const int lane = thread_index() % lanes;
    const u32 team = ~0u >> (warp_size - lanes) << (lane_index() - lane);
    i64 low = greater(0ll, rank - pair.b_size), high = lesser(rank, pair.a_size);
    while (ballot(low < high)) {
      const i64 step = static_cast<u64>(high - low) / (lanes + 1) + 1;
      const i64 probe = low + step * (lane + 1) - 1;
      const bool a_leads = probe < high && !less(pair.b.load(rank - 1 - probe), pair.a.load(probe));
      low += step * count_ones(ballot(a_leads) & team);
      high = lesser(high, low + step - 1);
    }
    return low;
  }
};

} // namespace upsweep
