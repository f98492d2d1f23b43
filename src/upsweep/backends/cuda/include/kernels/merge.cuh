// Merge Path (merge/path.cuh). A block loads the parts of both sides that make up its tile of the
// result, and each thread merges a range of them. No tile spans two pairs.
//
// A merge that keeps the order of both parts is sorted only if they are. So the input is checked by
// checking the merged items, which are in registers. If that fails, the block searches its parts.
#pragma once

#include "../merge/pairs.cuh"
#include "../merge/splits.cuh"
#include "../merge/tile.cuh"

namespace upsweep {

template <class Tuning, class Pairs, class Less, class Out> struct Merge {
  using Item = typename Pairs::Item;
  static constexpr int items = Tuning::items;
  using Tile = MergeTile<Item, Tuning::threads, items>;

  struct Shared {
    Tile tile;
    i64 splits[Tuning::finds_splits ? warp_size : 1];
    bool may_be_unsorted;
  };
  // How many items of the first side come before a tile, and before the next.
  struct Splits {
    i64 begin, end;
    bool are_crossed;
  };

  Pairs pairs;
  Less less;
  Out out;
  i64 temp;
  i64 splits;    // from kernels/merge_splits.cuh, unless there is one tile or each finds them
  i64 crossed;   // its flag, or 0
  i64 backwards; // to start with what the pass before left in the L2 cache

  UPSWEEP_FN void run(Shared& shared) const {
    Tile& tile = shared.tile;
    const i64 number = backwards ? block_count() - 1 - block_index() : block_index();
    const i64 begin = number * Tile::size;
    if (begin >= pairs.length()) return;
    const auto pair = pairs.around(begin);
    const i64 rank = begin - pair.begin, remaining = pair.a_size + pair.b_size - rank;
    const int count = lesser<i64>(remaining, Tile::size);

    const Splits own =
        Tuning::finds_splits ? find_splits(shared, pair, rank) : read_splits(number, pair, rank);
    i64 a_begin = own.begin, a_end = own.end;
    if (own.are_crossed) { // then the sides are only laid end to end
      a_begin = lesser(rank, pair.a_size);
      a_end = lesser(rank + count, pair.a_size);
    }
    const i64 b_begin = rank - a_begin;
    // The splits of unsorted sides may cross, but the parts still lie within the sides.
    const int a_count = greater<i64>(0, lesser<i64>(a_end - a_begin, count));
    const int thread = thread_index(), in_a = opaque(a_count - thread);
    const auto a = cursor(pair.a, a_begin + thread);
    const auto b = cursor(pair.b, b_begin - in_a);
    if (Pairs::is_checked && thread == 0) shared.may_be_unsorted = a_count != a_end - a_begin;
    tile.read(count, [&](int offset) { return offset < in_a ? a.load(offset) : b.load(offset); });

    const bool is_valid = tile.template merge<Pairs::is_checked>(0, a_count, count, less);
    if (Pairs::is_checked && !is_valid) shared.may_be_unsorted = true;
    tile.write(temp, out, begin, count);

    if constexpr (Pairs::is_checked) {
      sync_block();
      if (shared.may_be_unsorted)
        report_unsorted(pair, rank, count, read_splits(number, pair, rank));
    }
  }

  // However the splits cross, each position of a side lies between those of some tile.
  template <class Pair>
  UPSWEEP_FN void report_unsorted(const Pair& pair, i64 rank, int count, Splits own) const {
    constexpr int threads = Tuning::threads;
    const i64 b_begin = rank - own.begin, b_end = rank + count - own.end;
    pairs.a_check.template check_range<threads>(pair.a, own.begin, own.end, less);
    pairs.b_check.template check_range<threads>(pair.b, b_begin, b_end, less);
  }

  template <class Pair>
  UPSWEEP_FN Splits read_splits(i64 number, const Pair& pair, i64 rank) const {
    const i64* const split = global_pointer<i64>(splits) + number;
    const bool is_last = pair.a_size + pair.b_size - rank <= Tile::size;
    return {rank > 0 ? split[0] : 0, is_last ? pair.a_size : split[1],
            crossed && *global_pointer<u32>(crossed)};
  }

  // For a pair of at most 32 tiles. Each block finds them all, so all agree on whether any cross.
  template <class Pair>
  UPSWEEP_FN Splits find_splits(Shared& shared, const Pair& pair, i64 rank) const {
    constexpr int lanes = Tuning::threads / warp_size;
    const int team = thread_index() / lanes, lane = lane_index(), own = rank / Tile::size;
    const i64 size = pair.a_size + pair.b_size;
    const i64 end = split_at<lanes>(pair, lesser<i64>((team + 1) * Tile::size, size), less);
    if (thread_index() % lanes == 0) shared.splits[team] = end;
    sync_block();
    const i64 begin = lane > 0 ? shared.splits[lane - 1] : 0;
    const int count = greater<i64>(0, lesser<i64>(size - lane * Tile::size, Tile::size));
    return {shuffle(begin, own), shared.splits[own],
            ballot(cross(begin, shared.splits[lane], count)) != 0};
  }
};

} // namespace upsweep
