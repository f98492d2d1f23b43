// Pads the unused end of a dynamic-size output, in the same pass that finds its size.
//
// Each dropped item leaves one slot unused. These are assigned downwards from slot n, so a warp
// can work out its own from the number of items selected before it.
#pragma once

#include "view_packs.cuh"
#include "warp/exchange.cuh"

namespace upsweep {

template <class Writer> struct Padding {
  Writer writer;

  // The whole grid calls it.
  template <int Threads> UPSWEEP_FN void past_items(i64 n, i64 limit) const {
    if constexpr (is_given<Writer>) {
      const i64 stride = static_cast<i64>(block_count()) * Threads;
      UPSWEEP_NO_UNROLL
      for (i64 slot = n + block_index() * Threads + thread_index(); slot < limit; slot += stride) {
        writer.store(slot, {slot});
      }
    }
  }

  // For a warp's `size` positions from `begin`, given how many are selected before and among them.
  UPSWEEP_FN void for_dropped(i64 begin, int size, i64 n, i64 limit, i64 before,
                              int selected) const {
    const i64 to = n - (begin - before), dropped = lesser<i64>(n - begin, size) - selected;
    if (dropped > 0) fill(to - dropped, lesser(to, limit));
  }

  UPSWEEP_FN void fill(i64 from, i64 to) const {
    if constexpr (is_given<Writer>) {
      constexpr int width = lesser(store_width<Writer>, 4), step = warp_size * width;
      // Starting at a multiple of 32 keeps each store within whole sectors.
      UPSWEEP_NO_UNROLL
      for (i64 first = (from & -warp_size) + lane_index() * width; first < to; first += step) {
        Pack<Record<i64>, width> slots;
        UPSWEEP_UNROLL
        for (int k = 0; k < width; ++k) slots.items[k] = {first + k};
        if (from <= first && first + width <= to) {
          store_pack(writer, first, slots);
          continue;
        }
        UPSWEEP_NO_UNROLL
        for (i64 slot = greater(first, from); slot < lesser(first + width, to); ++slot) {
          writer.store(slot, {slot});
        }
      }
    }
  }
};

} // namespace upsweep
