// The upfront histogram of Onesweep: counts every digit of every key in one read, and then lists
// the passes of the large sort (sort/plan.cuh). A digit that all keys share gets no pass.
#pragma once

#include "../block/scan.cuh"
#include "../sort/plan.cuh"
#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Order, class Keys> struct SortHistogram {
  using Word = typename Order::Word;
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  static constexpr int tile_size = threads * items, max_digits = sizeof(Word);
  static constexpr int width = lesser(load_width<Keys>, items);
  static_assert(threads >= radix, "thread d handles digit d");

  struct Shared {
    u32 counts[max_digits][radix];
    bool varies[max_digits];
    BlockScan<u64, threads> below_base;
    bool is_last;
  };

  Keys keys;
  Length length;
  PlanAddress plan_address;
  i64 status_address; // the passes' look-back state, which is cleared here
  i64 status_bytes;

  UPSWEEP_FN void run(Shared& shared) const {
    SortPlan& plan = plan_address.get();
    const i64 n = length.get();
    if (n == 0) return;

    const i64 grid_thread = block_index() * threads + thread_index();
    for (i64 at = 16 * grid_thread; at < status_bytes; at += 16ll * block_count() * threads) {
      write_pack<4>(global_pointer<u32>(status_address + at), {});
    }
    if (thread_index() < radix) {
      for (int digit = 0; digit < max_digits; ++digit) shared.counts[digit][thread_index()] = 0;
    }
    sync_block();

    count_keys(shared, plan, n);
    if (arrives_last(&plan.counters.arrivals, shared.is_last)) list_passes(shared, plan, n);
  }

  UPSWEEP_FN void count_keys(Shared& shared, SortPlan& plan, i64 n) const {
    const Word base = plan.base;
    const int cut = plan.cut, digits = plan.digits;
    const Word outside = digits < max_digits ? Word(Order::ones << digits * digit_bits) : 0;
    Word all_bits = 0;
    u32 below_base = 0;

    const auto count = [&](Word rank) {
      const Word distance = rank - base, top = distance >> cut;
      all_bits |= distance;
      below_base += rank < base;
      UPSWEEP_UNROLL
      for (int digit = 0; digit < max_digits; ++digit) {
        if (digit < digits)
          atomic_add(&shared.counts[digit][digit_at(top, digit * digit_bits)], 1u);
      }
      // Higher digits are nearly always 0, whose count follows from the others.
      if (top & outside) {
        UPSWEEP_NO_UNROLL
        for (int digit = digits; digit < max_digits; ++digit) {
          atomic_add(&shared.counts[digit][digit_at(top, digit * digit_bits)], 1u);
        }
      }
    };

    const i64 step = static_cast<i64>(block_count()) * tile_size;
    i64 begin = static_cast<i64>(block_index()) * tile_size;
    for (; begin + tile_size <= n; begin += step) {
      const i64 first = begin + thread_index() * width;
      PackOf<width, Keys> packs[items / width];
      UPSWEEP_UNROLL
      for (int k = 0; k < items / width; ++k) {
        packs[k] = load_pack<width>(keys, first + k * threads * width);
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) count(Order::rank_of(packs[k / width].items[k % width]));
    }
    UPSWEEP_NO_UNROLL
    for (i64 i = begin + thread_index(); i < n; i += threads) count(Order::rank_of(keys.load(i)));

    const u64 block_below = shared.below_base.reduce(below_base, Sum{});
    if (thread_index() == 0 && block_below) atomic_add(&plan.counters.below_base, block_below);
    const bool is_wide = ballot(static_cast<u64>(all_bits) >> 32 != 0);
    if (is_wide && lane_index() == 0) store_relaxed(&plan.counters.exceeds_32_bits, 1u);
    if (thread_index() >= radix) return;
    for (int digit = 0; digit < max_digits; ++digit) {
      const u64 counted = shared.counts[digit][thread_index()];
      if (counted) atomic_add(&plan.counters.counts[digit][thread_index()], counted);
    }
  }

  // Warp d handles digit d, and each of its lanes a few adjacent values.
  UPSWEEP_FN void list_passes(Shared& shared, SortPlan& plan, i64 n) const {
    constexpr int each = radix / warp_size;
    const int digit = lesser(warp_index(), max_digits - 1), first = lane_index() * each;
    u64 counts[each], sum = 0;
    UPSWEEP_UNROLL
    for (int k = 0; k < each; ++k) {
      sum += counts[k] = first + k > 0 ? plan.counters.counts[digit][first + k] : 0;
    }
    const u64 through = warp_inclusive_scan(sum, Sum{});
    const u64 zeros = n - shuffle(through, warp_size - 1);
    if (first == 0) counts[0] = zeros;

    bool has_all = false;
    UPSWEEP_UNROLL
    for (int k = 0; k < each; ++k) has_all |= counts[k] == n;
    const bool varies = ballot(has_all) == 0, is_own = warp_index() < max_digits;
    if (is_own && first == 0) shared.varies[digit] = varies;
    sync_block();

    int earlier = 0;
    for (int lower = 0; lower < digit; ++lower) earlier += shared.varies[lower];
    // Even if all keys are equal, one pass must copy them.
    const bool is_top = digit == max_digits - 1;
    const bool has_pass = varies || (is_top && earlier == 0);
    if (is_own && is_top && first == 0) plan.passes = earlier + has_pass;
    if (!is_own || !has_pass) return;

    if (first == 0)
      plan.shifts[earlier] = lesser<u32>(plan.cut + digit * digit_bits, Order::bits - 1);
    u64 start = first ? zeros + through - sum : 0;
    UPSWEEP_UNROLL
    for (int k = 0; k < each; ++k) {
      plan.starts[earlier][first + k] = start;
      start += counts[k];
    }
  }
};

} // namespace upsweep
