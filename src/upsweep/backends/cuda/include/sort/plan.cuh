// The large sort, a hybrid radix sort: Onesweep passes over the top digits, then a local sort of
// the rest in shared memory. The device chooses the plan. The host launches every step that could
// be needed, and each step reads here what it has to do.
//
//   sample     picks `base`, and the lowest bit that passes will sort, `cut`
//   histogram  counts every digit of `rank - base` from bit `cut` up, and lists those that vary
//   pass       partitions stably by each of those digits, lowest first
//   edges      divides the partly sorted result into a chunk for each block
//   finish     sorts each chunk by the bits below `cut`
//
// With `cut` at 0 this is plain Onesweep, and the last two steps exit at once. The sample affects
// only speed: every `base` and `cut` give the same result.
//
// If keys change after the histogram, a digit that it skipped may vary. So the last two steps keep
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

  // From the histogram.
  u32 passes;
  u32 shifts[max_digits];

  // Zeroed by the sample, and added up by the histogram and the passes.
  struct Counters {
    u64 below_base; // such keys wrap round to the end, and the last pass rotates them back
    u32 exceeds_32_bits;
    u32 arrivals;
    PassCounters passes;
    u64 counts[max_digits][radix];
  } counters;

  u64 starts[max_digits][radix]; // of each digit's entries, for each pass

  // How many steps move the entries again after pass `index`. The last step reads from scratch
  // and writes the output, so the output is free to serve the steps before as their second buffer.
  UPSWEEP_FN int steps_after(int index) const { return passes + (cut > 0) - 1 - index; }

  // 64-bit keys that all lie within 2^32 above the base are sorted as 32-bit ones.
  template <class Order> UPSWEEP_FN bool narrows() const {
    return may_narrow<Order> && !counters.exceeds_32_bits && counters.below_base == 0;
  }
};

struct PlanAddress {
  i64 address;
  UPSWEEP_FN SortPlan& get() const { return *global_pointer<SortPlan>(address); }
};

} // namespace upsweep
