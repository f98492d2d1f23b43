// Dot products of picked pairs of rows, in the order of a float sum (sum/order.cuh).
//
// A warp takes one pair, and goes along it in slabs that have a pack of columns for each lane.
#pragma once

#include "../sum/serial.cuh"
#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Left, class Right, class Pairs, class Out> struct DotPicks {
  static constexpr int width = Tuning::width, slab = warp_size * width;
  using Item = typename Left::Item;
  struct Shared {};

  Left left;
  Right right;
  Pairs pairs;
  Out out;
  i64 count, columns;

  UPSWEEP_FN void run(Shared&) const {
    const i64 own = static_cast<i64>(block_index()) * (Tuning::threads / warp_size) + warp_index();
    if (own >= count) return;
    const auto pair = pairs.load(own);
    // Lanes must agree, even if the picks change meanwhile.
    const i64 a = shuffle(pair.first, 0), b = shuffle(pair.rest.first, 0);
    const Item total = a < 0 || b < 0 ? Item{} : dot(a * columns, b * columns);
    if (lane_index() == 0) out.store(own, total);
  }

  // The result is in lane 0.
  UPSWEEP_FN Item dot(i64 a, i64 b) const {
    const int end = columns, first = lane_index() * width;
    const auto slab_total = [&](int number) {
      const int column = first + number * slab, at = lesser(column, end - width);
      auto products = load_pack<width>(left, a + at);
      const auto factors = load_pack<width>(right, b + at);
      UPSWEEP_UNROLL
      for (int k = 0; k < width; ++k) products.items[k].first *= factors.items[k].first;
      const Item total = pack_total(products);
      return Pack<Item, 1>{lanes_total(column < end ? total : no_item<Item>())};
    };
    constexpr int most = Tuning::most_columns / slab;
    return sum_down<most, Tuning::batch, Item, 1>(slab_total, divide_up(end, slab)).items[0];
  }
};

} // namespace upsweep
