// The maximum of each group of adjacent words, a warp for each group. These are the delegates of
// Dr. Top-k (Gaihre and others, 2021). A row's last group may be short.
#pragma once

#include "../view_packs.cuh"
#include "../warp/scan.cuh"

namespace upsweep {

template <class Tuning, class Words, class Out> struct GroupMaxima {
  using Word = decltype(Words::Item::first);
  static constexpr int items = Tuning::group / warp_size, warps = Tuning::threads / warp_size;
  static constexpr int width = lesser(load_width<Words>, items);
  struct Shared {};

  Words words;
  Out out;
  i64 groups, row_size, groups_in_row;

  UPSWEEP_FN void run(Shared&) const {
    const i64 group = static_cast<i64>(block_index()) * warps + warp_index();
    if (group >= groups) return;

    const i64 row = groups == groups_in_row ? 0 : static_cast<u64>(group) / groups_in_row;
    const i64 rank = (group - row * groups_in_row) * Tuning::group, begin = row * row_size + rank;
    const int count = lesser<i64>(row_size - rank, Tuning::group);
    Word maximum = 0;
    if (count == Tuning::group && begin % width == 0) {
      UPSWEEP_UNROLL
      for (int k = 0; k < items / width; ++k) {
        const auto pack = load_pack<width>(words, begin + (lane_index() + k * warp_size) * width);
        UPSWEEP_UNROLL
        for (int j = 0; j < width; ++j) maximum = greater(maximum, pack.items[j].first);
      }
    } else {
      UPSWEEP_NO_UNROLL
      for (int first = lane_index(); first < count; first += 4 * warp_size) {
        UPSWEEP_UNROLL
        for (int k = 0; k < 4; ++k) {
          maximum =
              greater(maximum, words.load(begin + lesser(first + k * warp_size, count - 1)).first);
        }
      }
    }
    maximum = warp_reduce(maximum, [](Word a, Word b) { return greater(a, b); });
    if (lane_index() == 0) out.store(group, {maximum});
  }
};

} // namespace upsweep
