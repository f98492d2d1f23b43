// Radix select (Alabi, Blanchard, Gordon and Steinbach, 2012): lists each row's k greatest words.
//
// A histogram of one digit at a time, top first, narrows the bucket that holds the k-th word. Once
// all of the bucket is wanted, or its words are equal, one more pass lists the words above it and
// the first of those in it.
//
// A block that has a whole row does all that in one launch. A row in several parts takes a launch
// for each digit, one to count each part, and one to list. Its histograms then stay in global
// memory, and every block narrows the bucket again from those of the earlier steps.
//
// Invariant: atomics only count. Where a word is listed depends on its position alone.
#pragma once

#include "../block/scan.cuh"
#include "../sort/order.cuh"

namespace upsweep {

template <class Tuning, class Words, class Out> struct Topk {
  using Word = decltype(Words::Item::first);
  using Count = Choose<Tuning::in_parts, u64, u32>;
  static constexpr int threads = Tuning::threads, items = Tuning::items, tile = threads * items;
  static constexpr int digits = sizeof(Word), bins_each = radix / warp_size;
  static_assert(tile < 1 << 16, "a tile's two counts share a word");

  // The words from `low` to `high`, of which the first `wanted` are among the k greatest.
  struct Bucket {
    Word low, high;
    Count wanted, size;
  };
  struct Counts {
    Count above, within;
    UPSWEEP_FN Counts operator+(const Counts& other) const {
      return {above + other.above, within + other.within};
    }
  };
  struct Part {
    i64 row, first_rank, first_position;
    u32 size;
  };

  struct Shared {
    u32 bins[radix];
    Bucket bucket;
    BlockScan<u32, threads> scan;
    BlockScan<Counts, threads> block;
  };

  Words words;
  Out out;
  i64 width, k;
  i64 parts, part_size, step;
  i64 histograms_address; // zeroed counts for each row, digit and bin
  i64 counts_address;     // one for each block

  UPSWEEP_FN void run(Shared& shared) const {
    const Part part = own_part();
    Bucket bucket{0, static_cast<Word>(~0ull), static_cast<Count>(k), static_cast<Count>(width)};

    UPSWEEP_NO_UNROLL
    for (int digit = 0; digit < digits && !is_settled(bucket); ++digit) {
      const int shift = (digits - 1 - digit) * digit_bits;
      if constexpr (Tuning::in_parts) {
        u64* const bins =
            global_pointer<u64>(histograms_address) + (part.row * digits + digit) * radix;
        if (digit == step) {
          count_digits(shared, part, bucket, shift);
          for (int bin = thread_index(); bin < radix; bin += threads) {
            if (shared.bins[bin]) atomic_add(bins + bin, static_cast<u64>(shared.bins[bin]));
          }
          return;
        }
        bucket = narrowed(shared, bucket, bins, shift);
      } else {
        count_digits(shared, part, bucket, shift);
        bucket = narrowed(shared, bucket, shared.bins, shift);
      }
    }

    if constexpr (Tuning::in_parts) {
      if (step == digits) count_part(shared, part, bucket);
      if (step == digits + 1) list_part(shared, part, bucket);
    } else {
      list(shared, part, bucket, {});
    }
  }

  UPSWEEP_FN Part own_part() const {
    const i64 row = Tuning::in_parts ? block_index() / static_cast<int>(parts) : block_index();
    const i64 begin = Tuning::in_parts ? (block_index() - row * parts) * part_size : 0;
    return {row, begin, row * width + begin, static_cast<u32>(lesser(part_size, width - begin))};
  }

  UPSWEEP_FN static bool is_settled(const Bucket& bucket) {
    return bucket.size == (Tuning::last_only ? 1 : bucket.wanted);
  }

  // Calls `use(index, word, is real)` for this thread's items of a tile, of which each warp has
  // an adjacent range. All are loaded first, and without a branch.
  template <class Use> UPSWEEP_FN void visit(const Part& part, u32 start, Use use) const {
    const u32 first = start + warp_index() * (warp_size * items) + lane_index();
    Word loaded[items];
    UPSWEEP_UNROLL
    for (int j = 0; j < items; ++j) {
      const u32 offset = lesser(first + j * warp_size, part.size - 1);
      loaded[j] = words.load(part.first_position + offset).first;
    }
    UPSWEEP_UNROLL
    for (int j = 0; j < items; ++j) use(j, loaded[j], first + j * warp_size < part.size);
  }

  UPSWEEP_FN void count_digits(Shared& shared, const Part& part, const Bucket& bucket,
                               int shift) const {
    for (int bin = thread_index(); bin < radix; bin += threads) shared.bins[bin] = 0;
    sync_block();
    UPSWEEP_NO_UNROLL
    for (u32 start = 0; start < part.size; start += tile) {
      visit(part, start, [&](int, Word word, bool is_real) {
        if (is_real && bucket.low <= word && word <= bucket.high) {
          atomic_add(shared.bins + digit_at(word, shift), 1u);
        }
      });
    }
    sync_block();
  }

  // The first warp walks down the bins until it has passed all that are wanted.
  UPSWEEP_FN static Bucket narrowed(Shared& shared, const Bucket& bucket, const Count* bins,
                                    int shift) {
    sync_block();
    if (warp_index() == 0) {
      const int top = radix - 1 - lane_index() * bins_each;
      Count sizes[bins_each], own = 0;
      UPSWEEP_UNROLL
      for (int j = 0; j < bins_each; ++j) own += sizes[j] = bins[top - j];
      Count above = warp_inclusive_scan(own, Sum{}) - own;
      UPSWEEP_UNROLL
      for (int j = 0; j < bins_each; ++j) {
        if (above < bucket.wanted && bucket.wanted <= above + sizes[j]) {
          const Word low = bucket.low | static_cast<Word>(top - j) << shift;
          const Word high = low | ((static_cast<Word>(1) << shift) - 1);
          shared.bucket = {low, high, bucket.wanted - above, sizes[j]};
        }
        above += sizes[j];
      }
    }
    sync_block();
    return shared.bucket;
  }

  UPSWEEP_FN void count_part(Shared& shared, const Part& part, const Bucket& bucket) const {
    u32 above = 0, from_low = 0;
    UPSWEEP_NO_UNROLL
    for (u32 start = 0; start < part.size; start += tile) {
      visit(part, start, [&](int, Word word, bool is_real) {
        above += is_real && word > bucket.high;
        from_low += is_real && word >= bucket.low;
      });
    }
    const Counts total = shared.block.reduce(Counts{above, from_low - above}, Sum{});
    if (thread_index() == 0) global_pointer<Counts>(counts_address)[block_index()] = total;
  }

  UPSWEEP_FN void list_part(Shared& shared, const Part& part, const Bucket& bucket) const {
    const Counts* const counts = global_pointer<Counts>(counts_address);
    Counts before{};
    for (i64 block = part.row * parts + thread_index(); block < block_index(); block += threads) {
      before = before + counts[block];
    }
    before = shared.block.reduce(before, Sum{});
    if (lists_any(bucket, before, counts[block_index()])) list(shared, part, bucket, before);
  }

  UPSWEEP_FN static bool lists_any(const Bucket& bucket, const Counts& before, const Counts& own) {
    const bool is_short = before.within < bucket.wanted;
    if (Tuning::last_only) return is_short && bucket.wanted <= before.within + own.within;
    return own.above > 0 || (is_short && own.within > 0);
  }

  UPSWEEP_FN void list(Shared& shared, const Part& part, const Bucket& bucket,
                       Counts before) const {
    UPSWEEP_NO_UNROLL
    for (u32 start = 0; start < part.size; start += tile) {
      u32 above[items], within[items], of_warp = 0;
      visit(part, start, [&](int j, Word word, bool is_real) {
        above[j] = Tuning::last_only ? 0 : ballot(is_real && word > bucket.high);
        within[j] = ballot(is_real && bucket.low <= word && word <= bucket.high);
        of_warp += count_ones(above[j]) << 16 | count_ones(within[j]);
      });

      u32 of_lower_warps = 0, of_tile = of_warp;
      if constexpr (threads > warp_size) {
        const auto sums = shared.scan.scan(lane_index() == 0 ? of_warp : 0, Sum{});
        of_lower_warps = shuffle(sums.before.present ? sums.before.value : 0, 0);
        of_tile = sums.total;
        sync_block();
      }

      Counts passed = before + unpacked(of_lower_warps);
      const u32 first = start + warp_index() * (warp_size * items) + lane_index();
      UPSWEEP_UNROLL
      for (int j = 0; j < items; ++j) {
        if ((above[j] | within[j]) == 0) continue;
        list_item(part.row, part.first_rank + first + j * warp_size, bucket, passed, above[j],
                  within[j]);
        passed = passed + counts_of(above[j], within[j]);
      }
      before = before + unpacked(of_tile);
    }
  }

  // `above` and `within` are the lanes of the warp whose words are so.
  UPSWEEP_FN void list_item(i64 row, i64 rank, const Bucket& bucket, const Counts& passed,
                            u32 above, u32 within) const {
    const Counts before = passed + counts_of(above & lower_lanes(), within & lower_lanes());
    const bool is_above = above >> lane_index() & 1, is_within = within >> lane_index() & 1;
    if constexpr (Tuning::last_only) {
      if (is_within && before.within + 1 == bucket.wanted) out.store(row, {rank});
    } else if (is_above || (is_within && before.within < bucket.wanted)) {
      // Words that have changed since they were counted can be too many.
      const Count place = before.above + lesser(before.within, bucket.wanted);
      if (place < static_cast<Count>(k)) out.store(row * k + place, {rank});
    }
  }

  UPSWEEP_FN static Counts unpacked(u32 counts) { return {counts >> 16, counts & 0xffff}; }
  UPSWEEP_FN static Counts counts_of(u32 above, u32 within) {
    return {static_cast<Count>(count_ones(above)), static_cast<Count>(count_ones(within))};
  }
};

} // namespace upsweep
