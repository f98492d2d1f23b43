// The large sort, a hybrid radix sort: Onesweep passes over the top digits, then a local sort of
// the rest in shared memory. The device chooses the plan. The host launches every step that could
// be needed, and each step reads here what it has to do.
//
//   sample     picks `base`, and the lowest bit that passes will sort, `cut`
//   histogram  counts every digit of `rank - base` from bit `cut` up, and lists those that vary
//   pass       partitions stably by each of those digits, lowest first
//   chunks     divides the partly sorted result into a chunk for each block
//   finish     sorts each chunk by the bits below `cut`
//
// With `cut` at 0 this is plain Onesweep, and the last two steps exit at once. A few strays
// (strays.cuh) cost no pass, and a few distinct keys (few_keys.cuh) cost one.
//
// The sample affects only speed. If a key does not fit the scale, or a chunk proves too long for
// one block, a second plan starts again from the input, with `cut` at 0. Until then that plan has
// no keys, so its histogram and pass exit at once.
//
// If keys change after the histogram, a digit that it skipped may vary. So the last two steps keep
// every entry, and stay in bounds, even if their input is in no order.
#pragma once

#include "entries.cuh"
#include "few_keys.cuh"
#include "progress.cuh"
#include "strays.cuh"

namespace upsweep {

template <class Order> constexpr bool may_narrow = Order::bits == 64 && !Order::merges_words;
using NarrowOrder = Order<u32, false, false>;

struct SortPlan {
  static constexpr int max_digits = 8;

  // From the sample.
  u64 length;
  struct Digits {
    Scale scale;    // of the ranks, before all else
    u64 base;       // a multiple of 2^cut
    u32 field_base; // if the scale closes a gap, the least low half that it allows
    u32 cut;
    u32 count; // that the sampled keys need
  } digits;
  u32 runs_are_equal; // nearly every run (runs.cuh) should be copies of one key

  // From the histogram.
  u32 passes;
  u32 low_strays, high_strays; // that were set aside
  u32 shifts[max_digits];

  // Zeroed by the sample, and added up by the histogram and the passes.
  struct Counters {
    u64 below_base; // such keys wrap round to the end, and the last pass rotates them back
    u32 exceeds_32_bits;
    u32 exceeds_field;
    u32 arrivals;
    u32 strays;
    PassCounters passes;
    u64 few_counts[FewKeys::capacity];
    u64 counts[max_digits][radix];
  } counters;

  // Where each digit's entries go, for each pass.
  struct Bucket {
    u64 start, size;
  } buckets[max_digits][radix];

  FewKeys few;
  Strays strays;

  // The other entries lie between the strays, in the workspaces as in the output.
  UPSWEEP_FN i64 begin() const { return low_strays; }
  UPSWEEP_FN i64 end() const { return length - high_strays; }

  // How many steps move the entries again after pass `index`. The last step reads from scratch
  // and writes the output, so the output is free to serve the steps before as their second buffer.
  UPSWEEP_FN int steps_after(int index) const { return passes + (digits.cut > 0) - 1 - index; }

  // 64-bit keys that all lie within 2^32 above the base are sorted as 32-bit ones.
  template <class Order> UPSWEEP_FN bool narrows() const {
    return may_narrow<Order> && digits.scale.is_identity() && !counters.exceeds_32_bits &&
           counters.below_base == 0;
  }
};

struct PlanAddress {
  i64 address;
  UPSWEEP_FN SortPlan& get() const { return *global_pointer<SortPlan>(address); }
};

} // namespace upsweep
