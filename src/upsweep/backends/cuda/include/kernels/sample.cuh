// The second kernel of sampling, with a block for each row. backends/sampling.py defines the draw.
//
// Each thread owns a span of groups, and knows its maximum and its mass from their summaries. A
// pass over the tokens from some cut upwards reads only the spans whose maxima reach the cut.
//
// Top-k is a radix select, above a cut that the k greatest maxima give. Top-p needs a pass only if
// the spans that hold a likelier token than the one drawn have too much mass between them.
//
// Invariant: masses are integers, so neither the order of spans nor their size changes a token.
#pragma once

#include "../sample/group.cuh"
#include "../sample/select.cuh"

namespace upsweep {

template <class Tuning, class Logits, class Scales, class Filters, class Randoms, class Out,
          class Weight, class Mass>
struct Sample {
  static constexpr int threads = Tuning::threads, team = Tuning::team;
  static constexpr i64 not_finite = -1, nothing_to_draw = -2;
  using TeamGroup = Group<Logits, team>;

  struct Options {
    f32 scale, margin;
    u32 k;
    u64 share;
  };
  struct Random {
    u64 for_group, for_token;
  };

  struct Shared {
    Options options;
    Random random;
    u64 drawn;
    u32 spans[threads], span_count; // those that a pass reads
    BlockScan<f32, threads> maxima;
    BlockScan<u64, threads> sums;
    BlockSelect<threads> select;
  };

  // What a thread knows of its block's row.
  struct Row : LogitRow<Logits> {
    Shared& shared;
    GroupSummary* summaries;
    u32 first, end; // the groups of its span
    f32 span_maximum, maximum, scale;
  };

  Logits logits;
  Scales scales;
  Filters filters;
  Randoms randoms;
  Out out;
  Weight weight;
  Mass mass_of;
  i64 width, stride, groups, span_bits;
  i64 summaries_address;

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 number = block_index();
    Row row{{logits, number * stride, static_cast<u32>(width)}, shared};
    row.summaries = global_pointer<GroupSummary>(summaries_address) + number * groups;
    row.first = thread_index() << span_bits;
    row.end = lesser<i64>(row.first + (1u << span_bits), groups);
    row.span_maximum = -infinity();
    for (u32 at = row.first; at < row.end; ++at) {
      row.span_maximum = greater(row.span_maximum, row.summaries[at].maximum);
    }
    if (thread_index() == threads - 1) read_options(shared, number);
    row.maximum = shared.maxima.reduce(row.span_maximum, Greater{});
    row.scale = shared.options.scale;

    i64 token = row.maximum > 0 ? not_finite : nothing_to_draw;
    if (-infinity() < row.maximum && row.maximum < infinity()) {
      token = accepted(row, shared.options.k < width ? top_k(row) : least_finite_key);
    }
    if (thread_index() == 0) out.store(number, {token});
  }

  UPSWEEP_FN void read_options(Shared& shared, i64 number) const {
    const auto options = [&](f32 scale, i64 k, u64 share, f32 margin) {
      return Options{scale, margin, static_cast<u32>(lesser(k, width)), share};
    };
    shared.options = invoke(options, join(scales.load(number), filters.load(number)));
    shared.span_count = 0;
    read_random(shared, 0);
  }

  UPSWEEP_FN void read_random(Shared& shared, u32 round) const {
    const auto words = randoms.load(i64{block_index()} << 32 | round);
    shared.random = {words.first, words.rest.first};
  }

  UPSWEEP_FN u64 top_k(const Row& row) const {
    const u32 k = row.shared.options.k;
    const u64 high = key_of(row.maximum, 0);
    u64 low = least_finite_key;
    if (k < divide_up<u32>(groups, 1u << span_bits)) {
      // As if each maximum came last in its span, where it has the least key.
      const u64 own = key_of(row.span_maximum, (row.first + (1u << span_bits)) * group_size - 1);
      low = row.shared.select.cut(low, high, k, k / 4, [&](u64 cut, auto use) {
        if (own >= cut) use(own);
      });
    }
    return row.shared.select.cut(low, high, k, 0, [&](u64 cut, auto use) {
      visit_groups(row, cut, [&](u32, const TeamGroup& group) {
        group.visit(row, cut, [&](f32, u64 key) { use(key); });
      });
    });
  }

  // Draws until a token passes top-p and min-p, each time from those likelier than the last.
  UPSWEEP_FN u32 accepted(const Row& row, u64 cut) const {
    Shared& shared = row.shared;
    const u64 share = shared.options.share;
    u64 quota = 0, drawn = 0;
    bool passes_min_p = false;
    UPSWEEP_NO_UNROLL
    for (u32 round = 0;; ++round) {
      if (round && thread_index() == threads - 1) read_random(shared, round);
      if (cut > least_finite_key) weigh_again(row, cut);
      const u64 mass = span_mass(row, cut);
      const auto sums = shared.sums.scan(mass, Sum{});
      if (round == 0) quota = multiply_high_64(sums.total, share);
      if (passes_min_p && sums.total <= quota) break;

      drawn = draw(row, cut, mass, sums.before.present ? sums.before.value : 0, sums.total);
      if (drawn < cut) return 0; // the logits have changed during the call
      cut = drawn + 1;
      passes_min_p = logit_of(drawn) - row.maximum >= shared.options.margin;
      if (!passes_min_p) continue;
      if (share == ~0ull || shared.sums.reduce(reaches(row, cut) ? mass : 0, Sum{}) <= quota) break;
    }
    return rank_of(drawn);
  }

  // The owner of the span that the random number falls on finds the group, and its warp the token.
  UPSWEEP_FN u64 draw(const Row& row, u64 cut, u64 mass, u64 before, u64 total) const {
    Shared& shared = row.shared;
    u64 target = multiply_high_64(total, shared.random.for_group) - before;
    if (thread_index() == 0) shared.drawn = 0;
    sync_block();
    if (const u32 owners = ballot(target < mass)) {
      u32 number = row.first;
      for (; number + 1 < row.end && target >= group_mass(row, number); ++number) {
        target -= group_mass(row, number);
      }
      draw_within(row, cut, shuffle(number, lowest_one(owners)));
    }
    sync_block();
    return shared.drawn;
  }

  UPSWEEP_FN void draw_within(const Row& row, u64 cut, u32 number) const {
    const GroupSummary summary = row.summaries[number];
    const Group<Logits, warp_size> group(row, number);
    u32 weights[group.items], own = 0;
    UPSWEEP_UNROLL
    for (int j = 0; j < group.items; ++j) {
      const bool is_kept = key_of(group.logits[j], group.rank(j)) >= cut;
      own += weights[j] = is_kept ? weight(group.logits[j] - summary.maximum, row.scale).first : 0;
    }
    const u32 before = warp_inclusive_scan(own, Sum{}) - own;
    u32 target = multiply_high_64(summary.weight, row.shared.random.for_token) - before;
    UPSWEEP_UNROLL
    for (int j = 0; j < group.items; target -= weights[j++]) {
      if (target < weights[j]) row.shared.drawn = key_of(group.logits[j], group.rank(j));
    }
  }

  // The summaries of the spans that reach the cut then count only the tokens from there upwards.
  UPSWEEP_FN void weigh_again(const Row& row, u64 cut) const {
    visit_groups(row, cut, [&](u32 number, const TeamGroup& group) {
      const f32 maximum = row.summaries[lesser<u32>(number, groups - 1)].maximum;
      u32 sum = 0;
      group.visit(row, cut,
                  [&](f32 logit, u64) { sum += weight(logit - maximum, row.scale).first; });
      sum = group.of_team(sum, Sum{});
      if (number < groups && lane_index() % team == 0) row.summaries[number].weight = sum;
    });
  }

  // Calls `use(number, group)` in whole warps, for the groups of the spans that reach the cut.
  template <class Use> UPSWEEP_FN void visit_groups(const Row& row, u64 cut, Use use) const {
    Shared& shared = row.shared;
    if (reaches(row, cut)) shared.spans[atomic_add(&shared.span_count, 1u)] = row.first;
    sync_block();
    const u32 count = shared.span_count << span_bits, place = lane_index() / team;
    UPSWEEP_NO_UNROLL
    for (u32 at = thread_index() / team; at - place < count; at += threads / team) {
      const u32 within = at & ((1u << span_bits) - 1);
      const u32 number = at < count ? shared.spans[at >> span_bits] + within : groups;
      use(number, TeamGroup(row, number));
    }
    sync_block();
    if (thread_index() == 0) shared.span_count = 0; // a barrier comes before the next pass
  }

  UPSWEEP_FN bool reaches(const Row& row, u64 cut) const {
    return key_of(row.span_maximum, row.first * group_size) >= cut;
  }

  UPSWEEP_FN u64 span_mass(const Row& row, u64 cut) const {
    if (!reaches(row, cut)) return 0;
    u64 mass = 0;
    UPSWEEP_NO_UNROLL
    for (u32 at = row.first; at < row.end; ++at) mass += group_mass(row, at);
    return mass;
  }

  UPSWEEP_FN u64 group_mass(const Row& row, u32 number) const {
    const GroupSummary group = row.summaries[number];
    return mass_of(group.weight, group.maximum - row.maximum, row.scale).first;
  }
};

} // namespace upsweep
