// Checks that the inputs of a merge are sorted, and reports the first item found out of order.
#pragma once

#include "../scalar.cuh"
#include "../warp/exchange.cuh"

namespace upsweep {

// The error to report for one side; see ir/errors.py.
struct OrderCheck {
  i64 record, what;

  template <class Side, class Less>
  UPSWEEP_FN static bool is_unsorted_at(const Side& side, i64 end, i64 i, const Less& less) {
    return 0 < i && i < end && less(side.load(i), side.load(i - 1));
  }

  template <class Side, class Less>
  UPSWEEP_FN void check_at(const Side& side, i64 size, i64 i, const Less& less) const {
    check_that(!is_unsorted_at(side, size, i, less), record, what, i, i - 1);
  }

  // The whole block calls it, and each warp stops at the first unsorted pair.
  template <int Threads, class Side, class Less>
  UPSWEEP_FN void check_range(const Side& side, i64 begin, i64 end, const Less& less) const {
    UPSWEEP_NO_UNROLL
    for (i64 first = begin + warp_index() * warp_size; first < end; first += Threads) {
      const u32 unsorted = ballot(is_unsorted_at(side, end, first + lane_index(), less));
      if (!unsorted) continue;
      const i64 i = first + lowest_one(unsorted);
      check_that(lane_index() > 0, record, what, i, i - 1);
      return;
    }
  }
};

} // namespace upsweep
