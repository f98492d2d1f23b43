// Fills the slots of a result that lie past its end, in the pass that finds where the end is.
//
// Each item that is not kept leaves one slot unused. Counting those down from slot n lets a warp
// find its own from the number kept before it. Slots from n on go by position.
#pragma once

#include "views.cuh"
#include "warp/exchange.cuh"

namespace upsweep {

template <class Writer> struct Padding {
  Writer writer;

  // For a warp's positions [begin, begin + size), of which those below n hold items.
  UPSWEEP_FN void past_items(i64 begin, int size, i64 n, i64 limit) const {
    fill(greater(begin, n), lesser(begin + size, limit));
  }

  // For the same positions, given how many items are kept before them and among them.
  UPSWEEP_FN void for_dropped(i64 begin, int size, i64 n, i64 limit, i64 before, int kept) const {
    const i64 to = n - (begin - before), dropped = lesser<i64>(n - begin, size) - kept;
    if (dropped > 0) fill(to - dropped, lesser(to, limit));
  }

  UPSWEEP_FN void fill(i64 from, i64 to) const {
    if constexpr (is_given<Writer>) {
      // Starting at a multiple of 32 keeps each store within whole sectors.
      UPSWEEP_NO_UNROLL
      for (i64 slot = (from & -warp_size) + lane_index(); slot < to; slot += warp_size) {
        if (slot >= from) writer.store(slot, {slot});
      }
    }
  }
};

} // namespace upsweep
