// Finds where the merge path enters each tile of kernels/merge.cuh: a thread for each tile.
//
// An inconsistent comparison can give splits that cross, so that tiles would share some items and
// miss others. Warps overlap by one tile, which lets each check all its neighbours and raise a
// flag.
#pragma once

#include "../merge/pairs.cuh"
#include "../warp/exchange.cuh"

namespace upsweep {

template <class Tuning, class Pairs, class Less> struct MergeSplits {
  static_assert(Tuning::threads == warp_size);
  struct Shared {};

  Pairs pairs;
  Less less;
  i64 splits;
  i64 crossed; // or 0

  UPSWEEP_FN void run(Shared&) const {
    const int lane = thread_index();
    const i64 tile = static_cast<i64>(block_index()) * (warp_size - 1) + lane;
    const i64 position = tile * Tuning::tile_size;
    i64 rank = 0, taken = 0;
    if (position < pairs.length()) {
      const auto pair = pairs.around(position);
      rank = position - pair.begin;
      taken = taken_from_a(pair.a, pair.a_size, pair.b, pair.b_size, rank, less);
      if (lane < warp_size - 1) global_pointer<i64>(splits)[tile] = taken;
    }
    const u64 step = taken - shuffle_up(taken, 1);
    if (crossed && rank > 0 && step > Tuning::tile_size) {
      atomic_or(global_pointer<u32>(crossed), 1u);
    }
  }
};

} // namespace upsweep
