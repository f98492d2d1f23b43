// What the merge kernels work on: `around(position)` gives the two sorted sequences whose merge
// holds that position of the result, and `length()` the length of the whole result.
#pragma once

#include "cursors.cuh"
#include "order_check.cuh"
#include "path.cuh"

namespace upsweep {

template <class A, class B> struct Pair {
  A a;
  B b;
  i64 a_size, b_size;
  i64 begin; // of its merge, in the result
};

// The caller's own, which are checked for being sorted.
template <class A, class B> struct TwoSequences {
  using Item = typename A::Item;
  static constexpr bool is_checked = true;
  A a;
  B b;
  Length a_length, b_length;
  OrderCheck a_check, b_check;

  UPSWEEP_FN i64 length() const { return a_length.get() + b_length.get(); }
  UPSWEEP_FN Pair<A, B> around(i64) const { return {a, b, a_length.get(), b_length.get(), 0}; }
};

// Sorted runs of `Unit << doublings` items, to be merged two by two.
template <class Record, int Unit> struct SortedRuns {
  using Item = Record;
  using Run = TempItems<Item>;
  static constexpr bool is_checked = false;
  i64 address;
  Length total;
  i64 doublings;

  UPSWEEP_FN i64 length() const { return total.get(); }
  UPSWEEP_FN Pair<Run, Run> around(i64 position) const {
    const i64 run = static_cast<i64>(Unit) << doublings;
    const i64 begin = (position / Unit >> (doublings + 1)) * 2 * run;
    const i64 size = lesser(length() - begin, 2 * run), a_size = lesser(size, run);
    const i64 item_size = sizeof(Item), first = address + begin * item_size;
    return {{first}, {first + a_size * item_size}, a_size, size - a_size, begin};
  }
};

} // namespace upsweep
