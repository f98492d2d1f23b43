// The passes (plan.cuh) take their digits from a linear function of a rank's two 32-bit halves.
//
// Usually that is the rank itself. It is a hash for few keys (few_keys.cuh). For keys of two
// fields, such as a tile above a depth, it closes the gap between them, which may spare a pass.
#pragma once

#include "order.cuh"

namespace upsweep {

struct Scale {
  u64 high, low; // the factors

  // Keeps the order of ranks whose low halves lie within 2^bits of each other.
  UPSWEEP_FN static Scale with_low_bits(int bits) { return {u64{1} << bits, 1}; }
  UPSWEEP_FN static Scale identity() { return with_low_bits(32); }
  UPSWEEP_FN bool is_identity() const { return high == identity().high && low == 1; }

  template <class Word> UPSWEEP_FN Word of(Word rank) const {
    if constexpr (sizeof(Word) == 8) return (rank >> 32) * high + static_cast<u32>(rank) * low;
    return rank * static_cast<u32>(low);
  }
  template <class Word> UPSWEEP_FN u32 top_digit(Word rank) const {
    return of(rank) >> (8 * sizeof(Word) - digit_bits);
  }
};

} // namespace upsweep
