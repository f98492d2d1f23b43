// Sorts words in the registers of a warp, by Batcher's networks ("Sorting Networks and Their
// Applications", 1968). The work does not depend on the words.
//
// Lane l holds the slots from `l * Items` on. Odd-even merges, which compare least, order each
// lane's words, and bitonic merges join the lanes.
#pragma once

#include "exchange.cuh"

namespace upsweep {

template <int Items> struct Network {
  u32 words[Items];

  // Sorts each group of `size` adjacent slots, a power of two.
  UPSWEEP_FN void sort(int size) {
    static_assert((Items & (Items - 1)) == 0);
    sort_in_lanes<1>(size);
    UPSWEEP_NO_UNROLL
    for (int lanes = 2; lanes * Items <= size; lanes *= 2) {
      cross<Items - 1>(lanes - 1, lanes / 2);
      UPSWEEP_NO_UNROLL
      for (int distance = lanes / 4; distance > 0; distance /= 2) cross<0>(distance, distance);
      halve<Items / 2>();
    }
  }

  UPSWEEP_FN void order(int first, int second) {
    const u32 least = lesser(words[first], words[second]);
    words[second] = greater(words[first], words[second]);
    words[first] = least;
  }

  template <int Run> UPSWEEP_FN void sort_in_lanes(int size) {
    if constexpr (Run < Items) {
      if (Run >= size) return;
      merge_odd_even<Run, Run>();
      sort_in_lanes<2 * Run>(size);
    }
  }

  // The stages from `Distance` down of the merge of sorted runs, two by two.
  template <int Run, int Distance> UPSWEEP_FN void merge_odd_even() {
    UPSWEEP_UNROLL
    for (int k = 0; k + Distance < Items; ++k) {
      const bool is_in_one_merge = k / (2 * Run) == (k + Distance) / (2 * Run);
      if (is_in_one_merge && (Distance == Run || k & Distance)) order(k, k + Distance);
    }
    if constexpr (Distance > 1) merge_odd_even<Run, Distance / 2>();
  }

  template <int Distance> UPSWEEP_FN void halve() {
    UPSWEEP_UNROLL
    for (int k = 0; k < Items; ++k) {
      if (!(k & Distance)) order(k, k + Distance);
    }
    if constexpr (Distance > 1) halve<Distance / 2>();
  }

  // Word k meets word `k ^ Mirror` of lane `lane ^ partner`. Lanes with `upper` set keep the
  // greater.
  template <int Mirror> UPSWEEP_FN void cross(int partner, int upper) {
    const int other = lane_index() ^ partner;
    const bool is_upper = lane_index() & upper;
    const auto keep = [=](u32 a, u32 b) { return is_upper ? greater(a, b) : lesser(a, b); };
    UPSWEEP_UNROLL
    for (int k = 0; k < (Mirror ? Items / 2 : Items); ++k) {
      const u32 for_own = shuffle_word(words[k ^ Mirror], other);
      if constexpr (Mirror)
        words[k ^ Mirror] = keep(words[k ^ Mirror], shuffle_word(words[k], other));
      words[k] = keep(words[k], for_own);
    }
  }
};

} // namespace upsweep
