// Merge Path partitioning (merge/splits.cuh) for all the tiles of kernels/merge.cuh.
//
// Blocks overlap by one tile, so each can compare neighbouring splits and raise a flag if any
// cross. No tile holds the items on both sides of a split, so their order is checked here.
#pragma once

#include "../merge/pairs.cuh"
#include "../merge/splits.cuh"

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
    const i64 rank = position - pair.begin, taken = split_at<lanes>(pair, rank, less);

    const bool leads = thread_index() % lanes == 0;
    if (leads) shared.taken[own] = taken;
    if (leads && is_real && own < tiles - 1) {
      global_pointer<i64>(splits)[tile] = taken;
      if constexpr (Pairs::is_checked) {
        pairs.a_check.check_at(pair.a, pair.a_size, taken, less);
        pairs.b_check.check_at(pair.b, pair.b_size, rank - taken, less);
      }
    }
    sync_block();
    if (crossed && leads && own > 0 && rank > 0 &&
        cross(shared.taken[own - 1], taken, Tuning::tile_size)) {
      atomic_or(global_pointer<u32>(crossed), 1u);
    }
  }
};

} // namespace upsweep
