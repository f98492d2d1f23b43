// The first kernel of sampling, and for most rows their only whole reading: the maximum of each
// group of logits, and the sum of their weights relative to it.
#pragma once

#include "../sample/group.cuh"

namespace upsweep {

template <class Tuning, class Logits, class Scales, class Weight> struct SampleGroups {
  static constexpr int team = Tuning::team;
  struct Shared {};

  Logits logits;
  Scales scales;
  Weight weight;
  i64 rows, width, stride, groups; // in a row
  i64 summaries_address;

  UPSWEEP_FN void run(Shared&) const {
    let_next_kernel_start();
    const i64 own = i64{block_index()} * (Tuning::threads / team) + thread_index() / team;
    const u64 index = lesser(own, rows * groups - 1);
    const i64 row = index / groups;
    const Group<Logits, team> group({logits, row * stride, static_cast<u32>(width)},
                                    index - row * groups);
    const f32 scale = scales.load(row).first;

    f32 maximum = group.logits[0];
    UPSWEEP_UNROLL
    for (int j = 1; j < group.items; ++j) maximum = Greater{}(maximum, group.logits[j]);
    maximum = group.of_team(maximum, Greater{});

    u32 sum = 0;
    bool has_nan = false;
    UPSWEEP_UNROLL
    for (int j = 0; j < group.items; ++j) {
      sum += weight(group.logits[j] - maximum, scale).first;
      has_nan |= group.logits[j] != group.logits[j];
    }
    sum = group.of_team(sum, Sum{});
    const u32 nans = ballot(has_nan) >> lane_index() & (~0u >> (warp_size - team));
    if (own != index || lane_index() % team) return;
    global_pointer<GroupSummary>(summaries_address)[index] = {nans ? infinity() : maximum, sum};
  }
};

} // namespace upsweep
