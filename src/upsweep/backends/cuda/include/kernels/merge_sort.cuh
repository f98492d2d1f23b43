// Block merge sort, the first step of a merge sort. A thread sorts its own items by odd-even
// transposition, which is stable. Sorted runs are then merged in pairs in shared memory.
#pragma once

#include "../merge/tile.cuh"

namespace upsweep {

template <class Tuning, class Source, class Less, class Out> struct MergeSort {
  using Item = typename Source::Item;
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  using Shared = MergeTile<Item, threads, items>;

  Source source;
  Less less;
  Out out;
  Length length;
  i64 temp;
  i64 flags, passes; // one flag to clear for each pass of kernels/merge_splits.cuh

  UPSWEEP_FN void run(Shared& tile) const {
    if (block_index() == 0 && thread_index() == 0) {
      for (int pass = 0; pass < passes; ++pass) global_pointer<u32>(flags)[pass] = 0;
    }
    const i64 begin = static_cast<i64>(block_index()) * Shared::size;
    const i64 remaining = length.get() - begin;
    if (remaining <= 0) return;
    const int count = lesser<i64>(remaining, Shared::size);
    const auto own = cursor(source, begin + thread_index());
    tile.read(count, [&](int offset) { return own.load(offset); });
    sort_own(tile.items + thread_index() * items, count - thread_index() * items);
    sync_block();

    UPSWEEP_NO_UNROLL
    for (int group = 1; group * items < count; group *= 2) {
      const int run = group * items, start = (thread_index() & -2 * group) * items;
      tile.merge(lesser(start, count), lesser(start + run, count), lesser(start + 2 * run, count),
                 less);
    }
    tile.write(temp, out, begin, count);
  }

  UPSWEEP_FN void sort_own(Item* own, int count) const {
    if (count < items) {
      UPSWEEP_NO_UNROLL
      for (int next = 1; next < count; ++next) {
        UPSWEEP_NO_UNROLL
        for (int k = next; k > 0; --k) order(own[k - 1], own[k]);
      }
      return;
    }
    Item sorted[items];
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) sorted[k] = own[k];
    UPSWEEP_NO_UNROLL
    for (int round = 0; round < items; round += 2) {
      UPSWEEP_UNROLL
      for (int k = 1; k < items; k += 2) order(sorted[k - 1], sorted[k]);
      UPSWEEP_UNROLL
      for (int k = 2; k < items; k += 2) order(sorted[k - 1], sorted[k]);
    }
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) own[k] = sorted[k];
  }

  UPSWEEP_FN void order(Item& left, Item& right) const {
    const Item a = left, b = right;
    const bool swaps = less(b, a);
    left = swaps ? b : a;
    right = swaps ? a : b;
  }
};

} // namespace upsweep
