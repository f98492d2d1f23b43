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
  static constexpr int each = radix / warp_size;
  // The compiler would compute a rank of 16 bits again at each use.
  using Held = Unsigned<greater<int>(sizeof(Word), 4)>;
  using OwnCounts = Pack<u64, each>;
  using Digits = SortPlan::Digits;
  static_assert(threads >= radix, "thread d handles digit d");

  struct Shared {
    u32 counts[max_digits][radix];
    u32 below_base;
    FewKeyCounts<Word> few;
    StrayList<Word> strays;
    bool varies[max_digits];
    bool is_last;
  };

  Keys keys;
  PlanAddress plan_address, second_address;
  i64 status_address; // the passes' look-back state and the chunks, which are cleared here
  i64 status_bytes;

  UPSWEEP_FN void run(Shared& shared) const {
    SortPlan& plan = plan_address.get();
    const Digits digits = plan.digits;
    const i64 n = plan.length;
    const bool has_few = max_digits > 1 && plan.few.count > 0;
    if (thread_index() == 0) shared.strays.count = shared.below_base = 0;
    if (thread_index() < radix) {
      for (int digit = 0; digit < max_digits; ++digit) shared.counts[digit][thread_index()] = 0;
    }
    sync_block();
    if (n == 0) return;

    const i64 grid_thread = block_index() * threads + thread_index();
    for (i64 at = 16 * grid_thread; at < status_bytes; at += 16ll * block_count() * threads) {
      write_pack<4>(global_pointer<u32>(status_address + at), {});
    }
    count_keys(shared, plan, digits, n, has_few);
    if (!arrives_last(&plan.counters.arrivals, shared.is_last)) return;

    const u32 strays = plan.counters.strays, exceeds_field = plan.counters.exceeds_field;
    const OwnCounts counts = own_counts(plan);
    sync_block();
    if (Order::bits == 64 && exceeds_field) {
      if (thread_index() == 0) plan.digits.cut = 0, second_address.get().length = n;
      return;
    }
    if (has_few && list_one_pass(plan, n)) return;
    if (strays > 0 && strays <= Strays::capacity && strays < n) {
      set_strays_aside(shared, plan, strays, n);
      return list_passes(shared, plan, own_counts(plan), digits.cut, plan.begin(), n - strays);
    }
    list_passes(shared, plan, counts, digits.cut, 0, n);
  }

  // `visit` takes an array of ranks, and a function that gives their positions.
  template <class Visit> UPSWEEP_FN void each_batch(i64 n, Visit visit) const {
    const i64 step = static_cast<i64>(block_count()) * tile_size;
    for (i64 begin = i64{tile_size} * block_index(); begin + tile_size <= n; begin += step) {
      const i64 first = begin + thread_index() * width;
      const auto position = [=](int k) { return first + k / width * threads * width + k % width; };
      Held ranks[items];
      UPSWEEP_UNROLL
      for (int k = 0; k < items; k += width) {
        const auto pack = load_pack<width>(keys, position(k));
        UPSWEEP_UNROLL
        for (int j = 0; j < width; ++j) ranks[k + j] = Order::rank_of(pack.items[j]);
      }
      visit(ranks, position);
    }
    UPSWEEP_NO_UNROLL
    for (i64 i = n - n % tile_size + block_index() * threads + thread_index(); i < n;
         i += block_count() * threads) {
      Held ranks[] = {Order::rank_of(keys.load(i))};
      visit(ranks, [=](int) { return i; });
    }
  }

  UPSWEEP_FN void count_keys(Shared& shared, SortPlan& plan, const Digits& digits, i64 n,
                             bool has_few) const {
    const int thread = thread_index(), bits = digits.cut + digits.count * digit_bits;
    const Word base = digits.base, outside = bits < Order::bits ? Order::ones << bits : 0;
    const bool closes_gap = Order::bits == 64 && !digits.scale.is_identity();
    const Scale scale{digits.scale.high, 1};
    u32 high_bits = 0, field_bits = 0;
    if (has_few) shared.few.start(plan.few);

    each_batch(n, [&](auto& words, auto position) {
      if (has_few && shared.few.add(plan.few.hash, words)) return;
      if (closes_gap) {
        UPSWEEP_UNROLL
        for (Held& word : words) {
          field_bits |= u32(word) - digits.field_base;
          word = scale.of(word);
        }
      }
      Word all_bits = 0;
      UPSWEEP_UNROLL
      for (Held& word : words) {
        all_bits |= Word(word - base);
        word = Word(word - base) >> digits.cut;
      }
      high_bits |= u64{all_bits} >> 32;
      UPSWEEP_UNROLL
      for (int digit = 0; digit < max_digits; ++digit) {
        if (digit >= digits.count) break;
        UPSWEEP_UNROLL
        for (const Held word : words) {
          atomic_add(&shared.counts[digit][digit_at(word, digit * digit_bits)], 1u);
        }
      }
      // Higher digits are nearly always 0, whose count follows from the others.
      if (!(all_bits & outside)) return;
      UPSWEEP_NO_UNROLL
      for (int k = 0; k < sizeof(words) / sizeof(Held); ++k) {
        const Word rank = scale.of(Order::rank_of(keys.load(position(k))));
        if (!(Word(rank - base) & outside)) continue;
        add_digits(shared.counts, digits, digits.count, rank, 1u);
        if (rank < base) atomic_add(&shared.below_base, 1u);
        shared.strays.add(rank, position(k));
      }
    });
    sync_block();

    // In case there are other keys, the few are counted by their digits too.
    if (has_few && thread < plan.few.count) {
      const Word rank = plan.few.ranks[thread];
      const u32 copies = shared.few.counts[plan.few.hash.top_digit(rank)];
      atomic_add(&plan.counters.few_counts[thread], u64{copies});
      add_digits(shared.counts, digits, 0, rank, copies);
      high_bits |= u64{Word(rank - base)} >> 32;
    }
    if (has_few) sync_block();

    SortPlan::Counters& all = plan.counters;
    if (ballot(high_bits != 0) && lane_index() == 0) store_relaxed(&all.exceeds_32_bits, 1u);
    if (field_bits >= scale.high) store_relaxed(&all.exceeds_field, 1u);
    if (thread == 0 && shared.below_base) atomic_add(&all.below_base, u64{shared.below_base});
    shared.strays.publish(plan.strays, &all.strays);
    if (thread >= radix) return;
    for (int digit = 0; digit < max_digits; ++digit) {
      const u64 counted = shared.counts[digit][thread];
      if (counted) atomic_add(&all.counts[digit][thread], counted);
    }
  }

  // Counts the digits of a scaled rank from the `first` on.
  template <class Count>
  UPSWEEP_FN static void add_digits(Count (*counts)[radix], const Digits& digits, int first,
                                    Word rank, Count copies) {
    const Word top = Word(rank - digits.base) >> digits.cut;
    UPSWEEP_NO_UNROLL
    for (int digit = first; digit < max_digits; ++digit) {
      atomic_add(&counts[digit][digit_at(top, digit * digit_bits)], copies);
    }
  }

  // Returns false if some key is not among the few.
  UPSWEEP_FN bool list_one_pass(SortPlan& plan, i64 n) const {
    const FewKeys& few = plan.few;
    const Word own_rank = few.ranks[lane_index() % few.count];
    const u64 own_count = plan.counters.few_counts[lane_index()];
    if (shuffle(warp_reduce(own_count, Sum{}), 0) != n) return false;

    if (thread_index() < radix) plan.buckets[0][thread_index()] = {};
    sync_block();
    if (warp_index() > 0) return true;
    u64 start = 0;
    for (int other = 0; other < few.count; ++other) {
      const u64 size = shuffle(own_count, other);
      start += shuffle(own_rank, other) < own_rank ? size : 0;
    }
    if (lane_index() < few.count) {
      plan.buckets[0][few.hash.top_digit(own_rank)] = {start, own_count};
    }
    if (lane_index() > 0) return true;
    plan.passes = 1;
    plan.shifts[0] = Order::bits - digit_bits;
    plan.digits.scale = few.hash;
    plan.digits.base = 0;
    return true;
  }

  UPSWEEP_FN static void set_strays_aside(Shared& shared, SortPlan& plan, int count, i64 n) {
    const Digits& digits = plan.digits;
    SortPlan::Counters& all = plan.counters;
    shared.strays.place(plan.strays, count, digits.base, n);
    if (thread_index() < count) {
      add_digits(all.counts, digits, 0, shared.strays.ranks[thread_index()], ~u64{0});
    }
    if (thread_index() == 0) {
      plan.low_strays = all.below_base;
      plan.high_strays = count - all.below_base;
      all.below_base = 0;
      all.exceeds_32_bits = digits.cut + digits.count * digit_bits > 32;
    }
    fence_device();
    sync_block();
  }

  // Warp d handles digit d, and each of its lanes a few adjacent values.
  UPSWEEP_FN static OwnCounts own_counts(const SortPlan& plan) {
    const int digit = lesser(warp_index(), max_digits - 1), first = lane_index() * each;
    OwnCounts counts;
    UPSWEEP_UNROLL
    for (int k = 0; k < each; ++k) {
      counts.items[k] = first + k > 0 ? plan.counters.counts[digit][first + k] : 0;
    }
    return counts;
  }

  UPSWEEP_FN static void list_passes(Shared& shared, SortPlan& plan, OwnCounts own, int cut,
                                     i64 begin, i64 n) {
    const int digit = lesser(warp_index(), max_digits - 1), first = lane_index() * each;
    u64 *const counts = own.items, sum = 0;
    UPSWEEP_UNROLL
    for (int k = 0; k < each; ++k) sum += counts[k];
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

    if (first == 0) plan.shifts[earlier] = lesser<u32>(cut + digit * digit_bits, Order::bits - 1);
    u64 start = begin + (first ? zeros + through - sum : 0);
    UPSWEEP_UNROLL
    for (int k = 0; k < each; ++k) {
      plan.buckets[earlier][first + k] = {start, counts[k]};
      start += counts[k];
    }
  }
};

} // namespace upsweep
