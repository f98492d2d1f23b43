// The maximum of each group of adjacent words, a warp for each group. These are the delegates of
// Dr. Top-k (Gaihre and others, 2021).
#pragma once

#include "../view_packs.cuh"
#include "../warp/scan.cuh"

namespace upsweep {

template <class Tuning, class Words, class End, class Out> struct GroupMaxima {
  using Word = decltype(Words::Item::first);
  static constexpr int items = Tuning::group / warp_size, warps = Tuning::threads / warp_size;
  static constexpr int width = lesser(load_width<Words>, items);
  struct Shared {};

  Words words;
  End end; // if given, no word is read from this position on
  Out out;
  i64 groups;

  UPSWEEP_FN void run(Shared&) const {
    let_next_kernel_start();
    const i64 group = static_cast<i64>(block_index()) * warps + warp_index();
    if (group >= groups) return;
    if constexpr (is_given<End>) {
      if ((group + 1) * Tuning::group > end.load(0).first) return;
    }

    const i64 first = group * Tuning::group + lane_index() * width;
    Word maximum = 0;
    UPSWEEP_UNROLL
    for (int k = 0; k < items / width; ++k) {
      const auto pack = load_pack<width>(words, first + k * warp_size * width);
      UPSWEEP_UNROLL
      for (int j = 0; j < width; ++j) maximum = greater(maximum, pack.items[j].first);
    }
    maximum = warp_reduce(maximum, [](Word a, Word b) { return greater(a, b); });
    if (lane_index() == 0) out.store(group, {maximum});
  }
};

} // namespace upsweep
