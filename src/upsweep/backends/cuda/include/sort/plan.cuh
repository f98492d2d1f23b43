// What a large sort decides on the device. The host launches every step that could be needed,
// and each reads here what it has to do.
//
//   sample  picks `base` and `cut` from a few thousand keys
//   survey  counts every digit of `rank - base` from bit `cut` up, and lists those that vary
//   pass    partitions stably by each of them, lowest first
//   edges   divides the result, ordered but for its bits below `cut`, between blocks
//   finish  sorts each block's share on chip
//
// With `cut` at 0 this is a plain radix sort, and the last two steps exit at once. The sample
// affects only speed: every `base` and `cut` give the same result.
//
// If keys change after the survey, a digit that it skipped may vary. So the last two steps keep
// every entry, and stay in bounds, even if their input is in no order.
#pragma once

#include "entries.cuh"
#include "progress.cuh"

namespace upsweep {

template <class Order> constexpr bool may_narrow = Order::bits == 64 && !Order::merges_words;
using NarrowOrder = Order<u32, false, false>;

struct SortPlan {
  static constexpr int max_digits = 8;

  // From the sample.
  u64 base; // a multiple of 2^cut
  u32 cut;
  u32 digits; // how many the sampled keys need

  // From the survey.
  u32 passes;
  u32 shifts[max_digits];

  // Zeroed by the sample, and added up by the survey and the passes.
  struct Tallies {
    u64 below_base; // such keys wrap round to the end, and the last pass rotates them back
    u32 exceeds_32_bits;
    u32 arrivals;
    PassTallies passes;
    u64 counts[max_digits][radix];
  } tallies;

  u64 starts[max_digits][radix]; // of each digit's entries, for each pass

  // How many steps move the entries again after pass `index`. The last step reads from scratch
  // and writes the output, so the output is free to serve the steps before as their other room.
  UPSWEEP_FN int steps_after(int index) const { return passes + (cut > 0) - 1 - index; }

  // 64-bit keys that all lie within 2^32 above the base are sorted as 32-bit ones.
  template <class Order> UPSWEEP_FN bool narrows() const {
    return may_narrow<Order> && !tallies.exceeds_32_bits && tallies.below_base == 0;
  }
};

struct PlanAddress {
  i64 address;
  UPSWEEP_FN SortPlan& get() const { return *global_pointer<SortPlan>(address); }
};

} // namespace upsweep
