// Merges by merge path (merge/path.cuh): a block loads the parts of both sides that make up its
// tile of the result, and each thread merges a stretch of them. No tile spans two pairs.
#pragma once

#include "../merge/pairs.cuh"
#include "../merge/tile.cuh"

namespace upsweep {

template <class Tuning, class Pairs, class Less, class Out> struct Merge {
  using Item = typename Pairs::Item;
  static constexpr int items = Tuning::items;
  using Shared = MergeTile<Item, Tuning::threads, items>;

  Pairs pairs;
  Less less;
  Out out;
  i64 resting;
  i64 splits;    // from kernels/merge_splits.cuh, unless there is only one tile
  i64 crossed;   // its flag, or 0
  i64 backwards; // to start with what the pass before left in the L2 cache

  UPSWEEP_FN void run(Shared& tile) const {
    const i64 number = backwards ? block_count() - 1 - block_index() : block_index();
    const i64 begin = number * Shared::size;
    if (begin >= pairs.length()) return;
    const auto pair = pairs.around(begin);
    const i64 rank = begin - pair.begin, remaining = pair.a_size + pair.b_size - rank;
    const int count = lesser<i64>(remaining, Shared::size);

    const i64* const split = global_pointer<i64>(splits) + number;
    i64 a_begin = rank > 0 ? split[0] : 0, a_end = remaining > count ? split[1] : pair.a_size;
    if (crossed && *global_pointer<u32>(crossed)) { // then the sides are only laid end to end
      a_begin = lesser(rank, pair.a_size);
      a_end = lesser(rank + count, pair.a_size);
    }
    const i64 b_begin = rank - a_begin;
    // Splits that cross unchecked, as those of unsorted sides may, still stay within the sides.
    const int a_count = greater<i64>(0, lesser<i64>(a_end - a_begin, count));
    const int thread = thread_index(), in_a = opaque(a_count - thread);
    const auto a = cursor(pair.a, a_begin + thread);
    const auto b = cursor(pair.b, b_begin - in_a);
    tile.read(count, [&](int offset) { return offset < in_a ? a.load(offset) : b.load(offset); });

    tile.merge(0, a_count, count, less);
    tile.write(resting, out, begin, count);
  }
};

} // namespace upsweep
