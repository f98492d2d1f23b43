// The first step of a merge sort: each block sorts a tile. A thread orders its own stretch by
// exchanging neighbours, which is stable, and then stretches are merged two by two on chip.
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
  i64 resting;

  UPSWEEP_FN void run(Shared& tile) const {
    const i64 begin = static_cast<i64>(block_index()) * Shared::size;
    const i64 remaining = length.get() - begin;
    if (remaining <= 0) return;
    const int count = lesser<i64>(remaining, Shared::size);
    const auto own = cursor(source, begin + thread_index());
    tile.read(count, [&](int offset) { return own.load(offset); });
    sort_stretch(tile.items + thread_index() * items, count - thread_index() * items);
    sync_block();

    UPSWEEP_NO_UNROLL
    for (int group = 1; group * items < count; group *= 2) {
      const int thread = thread_index(), start = (thread & -2 * group) * items;
      const int low = lesser(start, count), middle = lesser(start + group * items, count);
      const int high = lesser(start + 2 * group * items, count);
      Item stretch[items];
      merge_stretch(tile.items, low, middle, high, lesser(thread * items, high) - low, less,
                    stretch);
      sync_block();
      tile.put(stretch);
    }
    tile.write(resting, out, begin, count);
  }

  UPSWEEP_FN void sort_stretch(Item* own, int count) const {
    if (count < items) {
      UPSWEEP_NO_UNROLL
      for (int next = 1; next < count; ++next) {
        UPSWEEP_NO_UNROLL
        for (int k = next; k > 0; --k) order(own[k - 1], own[k]);
      }
      return;
    }
    Item stretch[items];
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) stretch[k] = own[k];
    UPSWEEP_NO_UNROLL
    for (int round = 0; round < items; round += 2) {
      UPSWEEP_UNROLL
      for (int k = 1; k < items; k += 2) order(stretch[k - 1], stretch[k]);
      UPSWEEP_UNROLL
      for (int k = 2; k < items; k += 2) order(stretch[k - 1], stretch[k]);
    }
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) own[k] = stretch[k];
  }

  UPSWEEP_FN void order(Item& left, Item& right) const {
    const Item a = left, b = right;
    const bool swaps = less(b, a);
    left = swaps ? b : a;
    right = swaps ? a : b;
  }
};

} // namespace upsweep
