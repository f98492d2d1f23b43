// Finds where the merge path enters each tile of kernels/merge.cuh: a thread for each tile.
#pragma once

#include "../merge/pairs.cuh"

namespace upsweep {

template <class Tuning, class Pairs, class Less> struct MergeSplits {
  struct Shared {};

  Pairs pairs;
  Less less;
  i64 splits;

  UPSWEEP_FN void run(Shared&) const {
    const i64 tile = static_cast<i64>(block_index()) * Tuning::threads + thread_index();
    const i64 position = tile * Tuning::tile_size;
    if (position >= pairs.length()) return;
    const auto pair = pairs.around(position);
    global_pointer<i64>(splits)[tile] =
        taken_from_a(pair.a, pair.a_size, pair.b, pair.b_size, position - pair.begin, less);
  }
};

} // namespace upsweep
