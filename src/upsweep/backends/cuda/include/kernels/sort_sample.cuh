// Chooses the plan of the large sort (sort/plan.cuh) from a stratified sample. One block runs it.
//
// The sample's range gives the window of bits worth sorting. For more and more top digits of that
// window, the block counts the pairs of samples that agree in them. That estimates how many keys
// share a prefix, and so whether a block could finish sorting them in shared memory.
//
// One block would have to sort a long run that the sample missed. So the clock moves the samples,
// and no input can avoid them.
#pragma once

#include "../block/scan.cuh"
#include "../sort/plan.cuh"

namespace upsweep {

template <class Tuning, class Order, class Keys> struct SortSample {
  using Word = typename Order::Word;
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  static constexpr int capacity = threads * items, table_size = 2 * capacity;
  static constexpr int count_bits = 13;
  static_assert(capacity < 1 << count_bits && sizeof(SortPlan) <= Tuning::plan_bytes);

  struct Extent {
    Word low, high, varying;
  };
  struct Matches {
    u32 pairs, most;
  };
  struct Shared {
    u32 table[table_size]; // a prefix's fingerprint above its count
    Word common[warp_size];
    BlockScan<Extent, threads> extents;
    BlockScan<Matches, threads> matches;
  };

  // With how many others a key agrees, above some bit.
  struct Runs {
    f32 typical, longest;
    UPSWEEP_FN bool are_within(f32 limit) const { return typical <= limit && longest <= 4 * limit; }
  };

  struct Window {
    Word base;
    int bits;
  };

  Keys keys;
  Length length;
  PlanAddress plan_address;

  UPSWEEP_FN void run(Shared& shared) const {
    SortPlan& plan = plan_address.get();
    u32* const counters = reinterpret_cast<u32*>(&plan.counters);
    for (int i = thread_index(); i < sizeof(plan.counters) / 4; i += threads) counters[i] = 0;

    const i64 n = length.get();
    if (n == 0) return;
    const u32 seed = Tuning::moves_samples ? clock_ticks() : 0;
    Word words[items];
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) {
      words[k] = Order::rank_of(keys.load(position_of(own_sample(k), n, seed)));
    }
    const Word few =
        Order::rank_of(keys.load(position_of(lane_index() * (capacity / warp_size), n, seed)));
    if (warp_index() == 0) shared.common[lane_index()] = few;
    const Extent extent = extent_of(shared, words, shuffle(few, 0));
    // All warps must take the same branches, so they use one read of keys that may be changing.
    const Word common = shared.common[lane_index()], first = shared.common[0];

    Window window = window_round(extent, digit_bits);
    int passes = 0, cut = 0;
    for (int shift = 0; shift < window.bits; shift += digit_bits) {
      passes += digit_at(extent.varying, shift) != 0;
    }

    // Finishing costs about as much as a pass.
    const Window tight = window_round(extent, 1);
    int digits = 1;
    while (n >> digits * digit_bits > Tuning::run_limit) ++digits;
    const auto runs_above = [&](int low_bits) -> Runs {
      // Counting is slowest where most keys agree, which a ballot shows.
      const int agreeing = count_ones(ballot((common ^ first) >> low_bits == 0));
      return agreeing > warp_size / 2 ? Runs{f32(n), f32(n)}
                                      : estimate_runs(shared, words, low_bits, n);
    };
    if (Tuning::may_finish && digits + 1 < passes) {
      const Runs duplicates = runs_above(0);
      for (; duplicates.are_within(Tuning::duplicate_limit) && digits + 1 < passes; ++digits) {
        if (duplicates.typical > Tuning::duplicates_for_pass * (passes - digits - 1)) break;
        const int low_bits = tight.bits - digits * digit_bits;
        const Runs runs = runs_above(low_bits);
        if (!runs.are_within(Tuning::run_limit)) continue;
        // The finish gives a run about a bin for each key, and they must not cluster in those.
        const Runs bins = runs_above(greater(low_bits - bit_length(u32(runs.typical)), 0));
        if (!bins.are_within(duplicates.typical + Tuning::cluster_limit)) continue;
        window = tight;
        cut = low_bits;
        break;
      }
    }

    if (thread_index() != 0) return;
    plan.base = window.base;
    plan.cut = cut;
    plan.digits = (window.bits - cut) / digit_bits;
  }

  UPSWEEP_FN static u64 scramble(u64 bits) {
    bits *= 0x9E3779B97F4A7C15ull;
    return (bits ^ bits >> 32) * 0xD1B54A32D192ED03ull;
  }

  // The threads' first samples cover the whole input. They meet a bare table and may try two slots,
  // so a common prefix is counted wherever its keys lie.
  UPSWEEP_FN static int own_sample(int k) { return thread_index() * items + k; }

  // One from each of `capacity` equal ranges, so no two samples are the same key. If there are
  // fewer keys than that, the surplus samples repeat the last.
  UPSWEEP_FN static i64 position_of(int sample, i64 n, u32 seed) {
    if (n <= capacity) return lesser<i64>(sample, n - 1);
    const u32 stratum = n / capacity;
    return sample * n / capacity + multiply_high(scramble(u64{seed} << 32 | sample) >> 32, stratum);
  }

  UPSWEEP_FN static Extent extent_of(Shared& shared, const Word (&words)[items], Word first) {
    const auto merge = [](Extent a, Extent b) -> Extent {
      return {lesser(a.low, b.low), greater(a.high, b.high), Word(a.varying | b.varying)};
    };
    Extent extent{first, first, 0};
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) {
      extent = merge(extent, {words[k], words[k], Word(words[k] ^ first)});
    }
    return shared.extents.reduce(extent, merge);
  }

  // The narrowest window, a multiple of `step` bits wide, that holds the sample. Keys near zero
  // share no top bits, so the window may be shifted by quarters, which leaves lower bits alone.
  UPSWEEP_FN static Window window_round(const Extent& extent, int step) {
    const auto round_up = [=](int bits) { return divide_up(greater(bits, 2), step) * step; };
    const int aligned = round_up(bit_length(extent.low ^ extent.high));
    const int shifted = round_up(bit_length(extent.high - extent.low) + 1);
    // With whole digits, slack on both sides is free and may spare the unsampled keys a pass.
    if (shifted < aligned || (shifted == aligned && step > 1 && shifted < Order::bits)) {
      const Word quarter = Word(1) << (shifted - 2);
      return {Word(greater<Word>(extent.low & -quarter, quarter) - quarter), shifted};
    }
    return {Word(aligned == Order::bits ? 0 : extent.low >> aligned << aligned), aligned};
  }

  // Underestimates, by as much as chance could explain.
  UPSWEEP_FN static Runs estimate_runs(Shared& shared, const Word (&words)[items], int low_bits,
                                       i64 n) {
    for (int i = thread_index(); i < table_size; i += threads) shared.table[i] = 0;
    sync_block();

    const int samples = lesser<i64>(n, capacity);
    Matches matches{};
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) {
      if (own_sample(k) >= samples) continue;
      const u32 earlier = insert(shared.table, words[k] >> low_bits, k == 0 ? 2 : 1);
      matches = {matches.pairs + earlier, greater(matches.most, earlier)};
    }
    matches = shared.matches.reduce(matches, [](Matches a, Matches b) -> Matches {
      return {a.pairs + b.pairs, greater(a.most, b.most)};
    });

    const f32 keys_each = f32(n) / samples;
    return {greater(matches.pairs - 1.0f, 0.0f) * 2 / samples * keys_each,
            (matches.most - 4.0f) * keys_each};
  }

  // Returns how often the prefix was inserted before. One whose slots are taken goes uncounted,
  // which loses at most a fifth of them.
  UPSWEEP_FN static u32 insert(u32* table, u64 prefix, int probes) {
    const u64 hash = scramble(prefix);
    const u32 fingerprint = static_cast<u32>(hash) >> count_bits << count_bits;
    UPSWEEP_UNROLL
    for (int probe = 0; probe < probes; ++probe) {
      u32* const slot = table + multiply_high(hash >> (32 - 16 * probe), table_size);
      const u32 found = atomic_compare_exchange(slot, 0u, fingerprint | 1);
      if (found == 0) break;
      if ((found ^ fingerprint) >> count_bits == 0) return atomic_add(slot, 1u) - fingerprint;
    }
    return 0;
  }
};

} // namespace upsweep
