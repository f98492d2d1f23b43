// A row of logits in groups of 128, each held by a team of lanes, and the order of its tokens.
#pragma once

#include "../view_packs.cuh"
#include "../warp/scan.cuh"

namespace upsweep {

constexpr u32 group_size = 128;

UPSWEEP_FN f32 infinity() { return bit_cast<f32>(0x7f800000u); }

struct Greater {
  UPSWEEP_FN f32 operator()(f32 a, f32 b) const { return ::fmaxf(a, b); }
};

// A token as a number that is greater for a greater logit, and among equals for a lower rank.
// So every filter keeps the keys from some cut upwards.
UPSWEEP_FN u64 key_of(f32 logit, u32 rank) {
  const u32 bits = bit_cast<u32>(logit + 0.0f); // the two zeros are equal
  return u64{bits >> 31 ? ~bits : bits | 1u << 31} << 32 | ~rank;
}
UPSWEEP_FN f32 logit_of(u64 key) {
  const u32 word = key >> 32;
  return bit_cast<f32>(word >> 31 ? word ^ 1u << 31 : ~word);
}
UPSWEEP_FN u32 rank_of(u64 key) { return ~static_cast<u32>(key); }

constexpr u64 least_finite_key = 0x00800000ull << 32;

// What the first kernel leaves for the second. A NaN makes the maximum infinite.
struct alignas(8) GroupSummary {
  f32 maximum;
  u32 weight;
};

template <class Logits> struct LogitRow {
  const Logits& logits;
  i64 start;
  u32 width;
};

// Beyond the row's end the logits are minus infinity.
template <class Logits, int Team> struct Group {
  static constexpr int items = group_size / Team,
                       pack = lesser(items, greater(4, load_width<Logits>));
  f32 logits[items];
  u32 first;

  UPSWEEP_FN Group(const LogitRow<Logits>& row, u32 number)
      : first(number * group_size + lane_index() % Team * pack) {
    const i64 start = row.start + first;
    const bool is_whole = number < row.width / group_size;
    if (is_whole && row.start % pack == 0) {
      const auto all = load_packs<pack, items / pack, Team * pack>(row.logits, start);
      UPSWEEP_UNROLL
      for (int j = 0; j < items; ++j) logits[j] = all.items[j].first;
    } else if (is_whole) {
      UPSWEEP_UNROLL
      for (int j = 0; j < items; ++j) logits[j] = row.logits.load(start + offset(j)).first;
    } else {
      const int left = row.width - first;
      UPSWEEP_UNROLL
      for (int j = 0; j < items; ++j) {
        logits[j] = offset(j) < left ? row.logits.load(start + offset(j)).first : -infinity();
      }
    }
  }

  UPSWEEP_FN static int offset(u32 j) { return j / pack * (Team * pack) + j % pack; }
  UPSWEEP_FN u32 rank(int j) const { return first + offset(j); }

  // Calls `use(logit, key)` for this lane's tokens from the cut upwards. They are usually few, and
  // reading them again from the cache lets the lanes work in step.
  template <class Use> UPSWEEP_FN void visit(const LogitRow<Logits>& row, u64 cut, Use use) const {
    // The sign of a difference is cheaper than a comparison. Written so, it is never minus zero.
    const f32 negated = 0.0f - logit_of(cut);
    u32 below = ~0u;
    UPSWEEP_UNROLL
    for (int j = items - 1; j >= 0; --j)
      below = below << 1 | bit_cast<u32>(logits[j] + negated) >> 31;
    UPSWEEP_NO_UNROLL
    for (u32 passed = ~below; passed;) {
      const int j = 31 - leading_zeros(passed);
      passed ^= 1u << j;
      const f32 logit = row.logits.load(row.start + rank(j)).first;
      if (key_of(logit, rank(j)) >= cut) use(logit, key_of(logit, rank(j)));
    }
  }

  // Every lane of the warp takes part.
  template <class T, class Operator> UPSWEEP_FN static T of_team(T own, Operator combine) {
    UPSWEEP_UNROLL
    for (int by = 1; by < Team; by *= 2) own = combine(own, shuffle(own, lane_index() ^ by));
    return own;
  }
};

} // namespace upsweep
