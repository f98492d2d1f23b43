// Chooses the plan of the large sort (sort/plan.cuh) from a sample. One block runs it.
//
// The sample's range gives the window of bits worth sorting. For more and more top digits of that
// window, the block estimates how many keys share a prefix, and so whether a block could finish
// sorting them in shared memory.
//
// A long run that the sample misses costs a second attempt, so the clock moves the samples. A rare
// key in a closed gap, or in the run of a very common key, costs one wherever they fall.
#pragma once

#include "../sort/plan.cuh"
#include "../sort/samples.cuh"

namespace upsweep {

template <class Tuning, class Order, class Keys> struct SortSample {
  using Word = typename Order::Word;
  using Sampled = Samples<Word, Tuning::threads, Tuning::items>;
  using Extent = typename Sampled::Extent;
  using Runs = typename Sampled::Runs;
  using Shared = typename Sampled::Shared;
  static_assert(sizeof(SortPlan) <= Tuning::plan_bytes);

  struct Window {
    Word base;
    int bits;
  };
  UPSWEEP_FN static Window no_gap() { return {0, 32}; }

  Keys keys;
  Length length;
  PlanAddress plan_address, second_address;

  UPSWEEP_FN void run(Shared& shared) const {
    SortPlan &plan = plan_address.get(), &second = second_address.get();
    const i64 n = length.get();
    clear(plan, n);
    if (Tuning::may_finish) clear(second, 0);
    if (n == 0) return;
    Sampled samples(shared, n, Tuning::moves_samples ? clock_ticks() : 0,
                    [&](i64 position) { return Order::rank_of(keys.load(position)); });

    const Extent extent = samples.extent();
    const Window window = window_round(extent, digit_bits);
    set_cut(plan, window, no_gap(), 0);
    if (Tuning::may_finish) set_cut(second, window, no_gap(), 0);
    int passes = 0;
    for (int shift = 0; shift < window.bits; shift += digit_bits) {
      passes += digit_at(extent.varying, shift) != 0;
    }
    if (passes <= 1 || samples.list_few(plan.few)) return;
    if constexpr (Tuning::may_finish) choose_cut(plan, samples, extent, passes);
  }

  // Looks for top digits that, with a finish, cost less than `passes`. A finish is about one pass.
  UPSWEEP_FN static void choose_cut(SortPlan& plan, Sampled& samples, Extent extent, int passes) {
    int digits = 1;
    while (samples.n >> digits * digit_bits > Tuning::run_limit) ++digits;
    if (digits + 1 >= passes) return;
    Window field = no_gap();
    if constexpr (Order::bits == 64) {
      if (passes > 4) field = close_gap(samples, extent, digits);
    }
    const Window window = window_round(extent, 1);
    const auto cut_below = [&](int top_digits) { return window.bits - top_digits * digit_bits; };
    const auto spares_a_pass = [&] { return digits + 1 < passes && cut_below(digits) > 0; };

    Runs duplicates{-1, -1}; // measured only if the bins are crowded
    for (; spares_a_pass(); ++digits) {
      const int cut = cut_below(digits);
      const Runs runs = samples.runs_above(cut);
      const bool fits = runs.are_within(Tuning::run_limit);
      // The finish gives a run about a bin for each key, and they must not cluster in those.
      const Runs bins =
          fits ? samples.runs_above(greater(cut - bit_length(u32(runs.typical)), 0)) : runs;
      if (bins.are_within(Tuning::duplicates_for_pass)) return set_cut(plan, window, field, cut);

      if (duplicates.typical < 0) duplicates = samples.runs_above(0);
      if (!duplicates.are_within(Tuning::duplicate_limit)) break;
      if (duplicates.typical > Tuning::duplicates_for_pass * (passes - digits - 1)) return;
      if (fits && bins.are_within(duplicates.typical + Tuning::cluster_limit)) {
        return set_cut(plan, window, field, cut);
      }
    }
    if (Order::bits < 64 || duplicates.are_within(Tuning::duplicate_limit)) return;

    // Keys with many copies leave nothing to finish, if enough digits tell them apart. That is one
    // more than the sample needs, for the keys that it missed, and more if those may be numerous.
    digits = greater(digits, 4 + (samples.n > Tuning::copies_in_four_digits));
    for (; spares_a_pass(); ++digits) {
      if (samples.unequal_in_runs(cut_below(digits - 1)) > Tuning::unequal_limit) continue;
      if (thread_index() == 0) plan.runs_are_equal = true;
      return set_cut(plan, window, field, cut_below(digits));
    }
  }

  // If the keys' low halves use few bits, rescales the samples and gives the window of those bits.
  // A run must remain a range of ranks, so `digits` must reach two bits into that window.
  UPSWEEP_FN static Window close_gap(Sampled& samples, Extent& extent, int digits) {
    if (bit_length((extent.high >> 32) - (extent.low >> 32)) + 3 > digits * digit_bits)
      return no_gap();
    sync_block();
    const Extent lows = samples.extent(~0u);
    Window field = with_slack(lows, greater(bit_length(lows.high - lows.low) + 1, 2));
    if (field.bits >= 32) return no_gap();
    field.base = lesser(field.base, (Word(1) << 32) - (Word(1) << field.bits));
    const Scale scale = Scale::with_low_bits(field.bits);
    samples.rescale(scale);
    extent.low = scale.of(extent.low >> 32 << 32 | lows.low);
    extent.high = scale.of(extent.high >> 32 << 32 | lows.high);
    return field;
  }

  // The narrowest window, a multiple of `step` bits wide, that holds the sample.
  UPSWEEP_FN static Window window_round(const Extent& extent, int step) {
    const auto round_up = [=](int bits) { return divide_up(greater(bits, 2), step) * step; };
    const int aligned = round_up(bit_length(extent.low ^ extent.high));
    const int shifted = round_up(bit_length(extent.high - extent.low) + 1);
    // With whole digits, slack on both sides is free and may spare the unsampled keys a pass.
    if (shifted < aligned || (shifted == aligned && step > 1 && shifted < Order::bits)) {
      return with_slack(extent, shifted);
    }
    return {Word(aligned == Order::bits ? 0 : extent.low >> aligned << aligned), aligned};
  }

  // Keys near zero share no top bits, so this window is shifted by quarters, which leaves lower
  // bits alone. It must be twice as wide as the extent. It never wraps round.
  UPSWEEP_FN static Window with_slack(const Extent& extent, int bits) {
    const Word quarter = Word(1) << (bits - 2);
    const Word base = greater<Word>(extent.low & -quarter, quarter) - quarter;
    return {lesser<Word>(base, -(4 * quarter)), bits};
  }

  UPSWEEP_FN static void set_cut(SortPlan& plan, const Window& window, const Window& field,
                                 u32 cut) {
    if (thread_index() > 0) return;
    plan.digits = {Scale::with_low_bits(field.bits), window.base, u32(field.base), cut,
                   (window.bits - cut) / digit_bits};
  }

  UPSWEEP_FN static void clear(SortPlan& plan, i64 length) {
    u64* const counters = reinterpret_cast<u64*>(&plan.counters);
    for (int i = thread_index(); i < sizeof(plan.counters) / 8; i += Tuning::threads)
      counters[i] = 0;
    if (thread_index() > 0) return;
    plan.length = length;
    plan.digits.cut = plan.passes = plan.runs_are_equal = plan.low_strays = plan.high_strays =
        plan.few.count = 0;
  }
};

} // namespace upsweep
