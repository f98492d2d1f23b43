// Scatter-add of float32 with no sort, in one launch, and yet with the same bits on every run.
//
// Floats are added as 64-bit integers, so no order of the atomics matters. A sample chooses one
// scale, at which nearly all items are integers that cannot overflow. Those are added exactly, with
// one atomic each. For the others, the outliers, one atomic finds the greatest exponent of each
// place, and a later phase adds them at that scale. Of n items, each outlier is rounded by at most
// n / 2^62 of its place's greatest outlier.
//
// A sum of integers does not tell no items from items that cancel. If the caller needs that for any
// place, all items are outliers. So they are if the sample has many, as that saves a pass.
#pragma once

#include "../block/scatter_cache.cuh"
#include "../phases.cuh"

namespace upsweep {

// A scale is named by a grade, that of the greatest item that it can hold. An item's grade is two
// more than its exponent field, but for -0.0 and NaN.
struct FixedPoint {
  static constexpr u32 no_item = 0, negative_zero = 1, infinite = 257, nan = 258;
  int bits; // of an item's magnitude

  UPSWEEP_FN static u32 grade_of(f32 item) {
    const u32 word = bit_cast<u32>(item);
    return word == 1u << 31 ? negative_zero : item != item ? nan : (word >> 23 & 255) + 2;
  }
  UPSWEEP_FN static f64 power_of_two(int power) { return bit_cast<f64>(u64(power + 1023) << 52); }
  UPSWEEP_FN f64 scaled(f32 item, u32 grade) const {
    return item * power_of_two(bits + 128 - grade);
  }

  UPSWEEP_FN bool is_exact(f32 item, u32 grade) const {
    return grade_of(item) <= grade && rint(scaled(item, grade)) == scaled(item, grade);
  }

  // Where there are infinities, the halves of the sum count those of each sign.
  UPSWEEP_FN u64 encode(f32 item, u32 grade) const {
    if (grade >= infinite) return grade_of(item) == infinite ? 1ull << (item < 0 ? 32 : 0) : 0;
    return grade_of(item) <= grade ? i64(rint(scaled(item, grade))) : 0; // it may have changed
  }

  UPSWEEP_FN f64 decode(u64 sum, u32 grade) const {
    const f64 infinity = power_of_two(1024);
    if (grade == nan) return bit_cast<f64>(0x7ff8ull << 48);
    if (grade == infinite) return (u32(sum) ? infinity : 0) - (sum >> 32 ? infinity : 0);
    return grade <= negative_zero ? -0.0 : i64(sum) * power_of_two(grade - bits - 128);
  }
};

template <class Tuning, class Places, class Source, class Strict, class Out> struct ScatterSum {
  static constexpr int threads = Tuning::threads;
  static constexpr u32 headroom = 3; // in grades, for items greater than those sampled
  static constexpr u32 any_strict = 1, has_outliers = 2;

  struct Shared {
    union {
      ScatterCache<Tuning, AtomicAdd<u64>> sums;
      ScatterCache<Tuning, AtomicMaximum<u32>> grades;
    };
    BlockScan<u32, threads> scan;
    Phases::Shared phases;
  };

  Places places;
  Source source;
  Strict is_strict;
  Out out;
  Length length;
  i64 chunk_size, count, table_address, counters_address;

  UPSWEEP_FN void run(Shared& shared) const {
    u64* const sums = global_pointer<u64>(table_address);
    u64* const outliers = sums + count;
    u32* const grades = reinterpret_cast<u32*>(outliers + count);
    // For each thread of each chunk, the tiles in which it has met an outlier.
    u32* const marks = grades + count + thread_index();
    const i64 n = length.get();
    const FixedPoint fixed{leading_zeros(u64(n | 1)) - 1};
    const u32 chunks = divide_up(n, chunk_size);
    const f32 sampled = n ? source.load(multiply_high(thread_index() * golden, n)).first : 0;

    Phases phases{*global_pointer<PhaseCounters>(counters_address), shared.phases};
    u32* const flags = &phases.all.own;
    const auto raise = [&](u32 flag) {
      if (!(load_relaxed(flags) & flag)) atomic_or(flags, flag);
    };
    const auto strictness = [&](int place) { return is_strict.load(place).first; };
    const auto clear = [&](int place, bool strict) {
      sums[place] = outliers[place] = grades[place] = 0;
      if (strict) raise(any_strict);
    };
    phases.start();
    u32 common = common_grade(shared, fixed, sampled);
    phases.run(block_count(), for_each_below<threads>(count, strictness, clear));

    if (load_relaxed(flags) & any_strict) common = FixedPoint::no_item;
    const auto is_outlier = [&](f32 item) { return !fixed.is_exact(item, common); };
    phases.run(chunks, [&](u32 task) {
      const Chunk chunk = Chunk::of(task, chunk_size, n);
      u32 marked = common ? 0 : ~0u;
      if (common) {
        shared.sums.apply(sums, chunk, places, source, [&](f32 item, int, u32 tile) -> u64 {
          if (!is_outlier(item)) return i64(fixed.scaled(item, common));
          marked |= tile;
          return 0;
        });
      }
      marks[task * threads] = marked;
      if (!shared.scan.reduce(marked, BitwiseOr{})) return;
      if (thread_index() == 0) raise(has_outliers);
      const auto grade_of = [&](f32 item, int, u32) {
        return is_outlier(item) ? FixedPoint::grade_of(item) : FixedPoint::no_item;
      };
      shared.grades.apply(grades, chunk, places, source, grade_of, marked);
    });

    const bool any_outlier = load_relaxed(flags) & has_outliers;
    if (any_outlier) {
      phases.run(chunks, [&](u32 task) {
        const u32 marked = marks[task * threads];
        if (!shared.scan.reduce(marked, BitwiseOr{})) return;
        const auto encode = [&](f32 item, int place, u32) {
          return is_outlier(item) ? fixed.encode(item, grades[place]) : 0;
        };
        shared.sums.apply(outliers, Chunk::of(task, chunk_size, n), places, source, encode, marked);
      });
    }

    const auto total_of = [&](int place) {
      const u64 sum = sums[place];
      const u32 grade = any_outlier ? grades[place] : FixedPoint::no_item;
      const f64 rest = fixed.decode(any_outlier ? outliers[place] : 0, grade);
      return record(sum ? fixed.decode(sum, common) + rest : rest, sum || grade);
    };
    const auto write = [&](int place, Record<f64, bool> total) { out.store(place, total); };
    phases.finish(block_count(), for_each_below<threads>(count, total_of, write));
  }

  // Every block samples the same items, and so chooses the same. The least of the warps' greatest
  // grades is not moved by a few giants. Zeros fit any scale, and so have no say.
  UPSWEEP_FN static u32 common_grade(Shared& shared, FixedPoint fixed, f32 sampled) {
    const u32 own = sampled == 0 ? 0 : FixedPoint::grade_of(sampled);
    const u32 greatest = shuffle(warp_reduce(own, [](u32 a, u32 b) { return greater(a, b); }), 0);
    const u32 typical = shared.scan.reduce(greatest ? greatest : FixedPoint::infinite,
                                           [](u32 a, u32 b) { return lesser(a, b); });
    const u32 grade = lesser(typical + headroom, FixedPoint::infinite - 1);
    sync_block();
    const u32 missed = shared.scan.reduce(!fixed.is_exact(sampled, grade), Sum{});
    return missed > threads / 4 ? FixedPoint::no_item : grade;
  }
};

} // namespace upsweep
