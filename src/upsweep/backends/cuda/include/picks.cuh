// What the kernels share that visit rows by number. A pick is the int64 number of a row, which is
// negative for none, and may have a weight as its second field.
#pragma once

#include "view_packs.cuh"

namespace upsweep {

// The row and the pack of columns that a thread takes, when the grid has one for each.
struct RowPart {
  i64 row, column;

  template <int Threads, int Width> UPSWEEP_FN static RowPart own(u64 columns) {
    const u64 pack = static_cast<u64>(block_index()) * Threads + thread_index();
    const u64 row = pack / (columns / Width);
    return {i64(row), i64(pack * Width - row * columns)};
  }
};

// As in view_packs.cuh: all picks and weights are loaded before any pick's bounds are checked.
template <int N, int Packs, int Stride, class Left, class Right>
UPSWEEP_FN auto load_packs(const Zipped<Left, Right>& view, i64 first) {
  const auto right = load_packs<N, Packs, Stride>(view.right, first);
  const auto left = load_packs<N, Packs, Stride>(view.left, first);
  PackOf<N * Packs, Zipped<Left, Right>> all;
  UPSWEEP_UNROLL
  for (int k = 0; k < N * Packs; ++k) all.items[k] = join(left.items[k], right.items[k]);
  return all;
}

template <class Item, int N, class Pick>
UPSWEEP_FN Pack<Item, N> weighted(Pack<Item, N> pack, const Pick& pick) {
  if constexpr (!is_same<Pick, Record<i64>>) {
    UPSWEEP_UNROLL
    for (Item& item : pack.items) item.first *= pick.rest.first;
  }
  return pack;
}

} // namespace upsweep
