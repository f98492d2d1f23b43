// Counts how often each index occurs, and finds where it first does.
//
// Atomics on one address of global memory take turns, so a block counts the indices that are
// common in its share in a direct-mapped cache on chip, and adds that to the table at the end.
// A sample of the share elects the cached indices. Places that nobody claims serve the lowest
// indices, so a small table is counted wholly on chip.
//
// Invariant: the cache's tags do not change once counting has begun.
#pragma once

#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Count, class Indices> struct Tally {
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  static constexpr int tile_size = threads * items, width = lesser(load_width<Indices>, items);
  static constexpr int cache_bits = Tuning::cache_bits, places = 1 << cache_bits;
  static constexpr u32 golden = 0x9E3779B9; // spreads neighbouring numbers evenly

  struct Shared {
    u32 tags[places]; // one more than the high bits of the index; 0 if unclaimed
    u32 counts[places];
    u32 firsts[Tuning::finds_firsts ? places : 1]; // from the start of the share
  };

  Indices indices;
  Length length;
  i64 share_size; // whole tiles
  i64 counts_address;
  i64 firsts_address;

  UPSWEEP_FN static u32 high_bits(i64 index) { return index >> cache_bits; }
  UPSWEEP_FN static u32 skew(u32 high) { return high * golden >> (32 - cache_bits); }
  UPSWEEP_FN static u32 place_of(i64 index) {
    return (static_cast<u32>(index) + skew(high_bits(index))) % places;
  }
  UPSWEEP_FN static u32 owner(const Shared& shared, u32 place) {
    return greater(shared.tags[place], 1u) - 1;
  }

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 begin = block_index() * share_size;
    const int size = greater(0ll, lesser(length.get() - begin, share_size));
    if (size == 0) return;

    const u32 sampled = multiply_high(thread_index() * golden, size);
    const i64 candidate = indices.load(begin + sampled).first;
    for (int place = thread_index(); place < places; place += threads) {
      shared.tags[place] = shared.counts[place] = 0;
      if constexpr (Tuning::finds_firsts) shared.firsts[place] = ~0u;
    }
    sync_block();
    if (candidate >= 0) {
      atomic_compare_exchange(&shared.tags[place_of(candidate)], 0, high_bits(candidate) + 1);
    }
    sync_block();

    count_share(shared, begin, size);
    sync_block();

    for (int place = thread_index(); place < places; place += threads) {
      if (shared.counts[place] == 0) continue;
      const u32 high = owner(shared, place);
      const i64 index = static_cast<i64>(high) << cache_bits | (place - skew(high)) % places;
      const u32 first = Tuning::finds_firsts ? shared.firsts[place] : 0;
      add_to_table(index, shared.counts[place], begin + first);
    }
  }

  UPSWEEP_FN void count_share(Shared& shared, i64 begin, int size) const {
    int done = 0;
    UPSWEEP_NO_UNROLL
    for (; done + tile_size <= size; done += tile_size) {
      const int first = done + thread_index() * width;
      PackOf<width, Indices> packs[items / width];
      UPSWEEP_UNROLL
      for (int k = 0; k < items / width; ++k) {
        packs[k] = load_pack<width>(indices, begin + first + k * threads * width);
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) {
        const int offset = first + k / width * threads * width + k % width;
        count(shared, packs[k / width].items[k % width].first, begin, offset);
      }
    }
    UPSWEEP_NO_UNROLL
    for (int offset = done + thread_index(); offset < size; offset += threads) {
      count(shared, indices.load(begin + offset).first, begin, offset);
    }
  }

  UPSWEEP_FN void count(Shared& shared, i64 index, i64 begin, u32 offset) const {
    if (index < 0) return;
    const u32 place = place_of(index);
    if (owner(shared, place) != high_bits(index)) return add_to_table(index, 1, begin + offset);
    atomic_add(&shared.counts[place], 1u);
    if constexpr (Tuning::finds_firsts) atomic_min(&shared.firsts[place], offset);
  }

  UPSWEEP_FN void add_to_table(i64 index, Count count, Count first) const {
    atomic_add(global_pointer<Count>(counts_address) + index, count);
    if constexpr (Tuning::finds_firsts) {
      atomic_min(global_pointer<Count>(firsts_address) + index, first);
    }
  }
};

} // namespace upsweep
