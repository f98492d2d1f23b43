// Counts how often each index occurs, and finds where it first does.
//
// Atomics on one address of global memory take turns, so a block counts the indices that are
// common in its share in a direct-mapped cache on chip, and adds that to the table at the end.
// A sample of the share elects the cached indices. Places that nobody claims serve the lowest
// indices, so a small table is counted wholly on chip.
//
// Even on different addresses those atomics are six times slower than reading. So a long input
// deals its other indices into piles (partitions.cuh) for histogram_partitions.cuh, and only those
// that find their pile full go to the table one by one.
//
// Invariant: the cache's tags do not change once counting has begun.
#pragma once

#include "../partitions.cuh"
#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Count, class Indices> struct Histogram {
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  static constexpr int batch_size = threads * items, width = lesser(load_width<Indices>, items);
  static constexpr int tile_size = Tuning::tile_size;
  static constexpr int cache_bits = Tuning::cache_bits, places = 1 << cache_bits;
  static constexpr bool has_piles = Tuning::pile_depth > 0;
  using Dealt = Piles<Tuning>;
  using Entry = typename Dealt::Entry;
  static_assert(tile_size % batch_size == 0 && tile_size <= 1 << 16);

  struct Hand {
    // An odd number of units spreads the piles over the memory banks.
    alignas(16) Entry entries[Dealt::count][(Dealt::units_each | 1) * Dealt::unit];
    u32 heights[Dealt::count];
  };
  struct Shared {
    u32 tags[places]; // one more than the high bits of the index; 0 if unclaimed
    u32 counts[places];
    u32 firsts[Tuning::finds_firsts ? places : 1]; // from the start of the share
    Choose<has_piles, Hand, Nothing> hand;
  };

  Indices indices;
  i64 start;
  Length end;
  Length bins;
  i64 share_size; // whole tiles
  TallyTables<Tuning, Count> tables;
  Dealt piles;

  UPSWEEP_FN bool has_bin(u64 index) const { return index < static_cast<u64>(bins.capacity); }
  UPSWEEP_FN static u32 high_bits(i64 index) { return index >> cache_bits; }
  UPSWEEP_FN static u32 skew(u32 high) { return high * golden >> (32 - cache_bits); }
  UPSWEEP_FN static u32 place_of(i64 index) {
    return (static_cast<u32>(index) + skew(high_bits(index))) % places;
  }
  UPSWEEP_FN static u32 owner(const Shared& shared, u32 place) {
    return greater(shared.tags[place], 1u) - 1;
  }

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 begin = start + block_index() * share_size;
    const int size = greater(0ll, lesser(end.get() - begin, share_size));
    if (size == 0) return;

    const u32 sampled = multiply_high(thread_index() * golden, size);
    const i64 candidate = indices.load(begin + sampled).first;
    for (int place = thread_index(); place < places; place += threads) {
      shared.tags[place] = shared.counts[place] = 0;
      if constexpr (Tuning::finds_firsts) shared.firsts[place] = ~0u;
    }
    if constexpr (has_piles) clear_hand(shared.hand, [](u32, u32, const Entry*) {});
    sync_block();
    if (has_bin(candidate)) {
      atomic_compare_exchange(&shared.tags[place_of(candidate)], 0, high_bits(candidate) + 1);
    }
    sync_block();

    UPSWEEP_NO_UNROLL
    for (int done = 0; done < size; done += tile_size) {
      count_tile(shared, begin, done, size);
      if constexpr (has_piles) {
        if (bins.get() > places) put_down(shared.hand, (begin - start + done) / tile_size);
      }
    }
    sync_block();

    for (int place = thread_index(); place < places; place += threads) {
      if (shared.counts[place] == 0) continue;
      const u32 high = owner(shared, place);
      const i64 index = static_cast<i64>(high) << cache_bits | (place - skew(high)) % places;
      const u32 first = Tuning::finds_firsts ? shared.firsts[place] : 0;
      tables.add(index, shared.counts[place], begin + first);
    }
  }

  UPSWEEP_FN void count_tile(Shared& shared, i64 begin, int done, int size) const {
    const int stop = lesser(done + tile_size, size);
    UPSWEEP_NO_UNROLL
    for (; done + batch_size <= stop; done += batch_size) {
      const int first = done + thread_index() * width;
      const auto loaded = load_packs<width, items / width, threads * width>(indices, begin + first);
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) {
        const int offset = first + k / width * threads * width + k % width;
        count(shared, loaded.items[k].first, begin, offset);
      }
    }
    UPSWEEP_NO_UNROLL
    for (int offset = done + thread_index(); offset < stop; offset += threads) {
      count(shared, indices.load(begin + offset).first, begin, offset);
    }
  }

  UPSWEEP_FN void count(Shared& shared, i64 index, i64 begin, u32 offset) const {
    if (!has_bin(index)) return;
    if constexpr (has_piles) index = static_cast<u32>(index);
    const u32 place = place_of(index);
    if (owner(shared, place) == high_bits(index)) {
      atomic_add(&shared.counts[place], 1u);
      if constexpr (Tuning::finds_firsts) {
        if (offset < shared.firsts[place]) atomic_min(&shared.firsts[place], offset);
      }
      return;
    }
    if constexpr (has_piles) {
      const u32 pile = Dealt::pile_of(index), height = atomic_add(&shared.hand.heights[pile], 1u);
      if (height < Tuning::pile_depth) {
        shared.hand.entries[pile][height] = offset % tile_size << 16 | Dealt::place_of(index);
        return;
      }
    }
    tables.add(index, 1, begin + offset);
  }

  UPSWEEP_FN void put_down(Hand& hand, u32 tile) const {
    sync_block();
    clear_hand(hand, [&](u32 pile, u32 unit, const Entry* entries) {
      write_pack(piles.at(pile, tile * Dealt::units_each + unit), read_pack<Dealt::unit>(entries));
    });
    sync_block();
  }

  // Calls `take(pile, number of a unit, its entries)` just before each unit is cleared.
  template <class Take> UPSWEEP_FN static void clear_hand(Hand& hand, Take take) {
    typename Dealt::Unit cleared;
    for (Entry& entry : cleared.items) entry = Dealt::vacant;
    for (u32 i = thread_index(); i < Dealt::count * Dealt::units_each; i += threads) {
      const u32 pile = i / Dealt::units_each, unit = i % Dealt::units_each;
      Entry* const entries = hand.entries[pile] + unit * Dealt::unit;
      take(pile, unit, entries);
      write_pack(entries, cleared);
    }
    for (int pile = thread_index(); pile < Dealt::count; pile += threads) hand.heights[pile] = 0;
  }
};

} // namespace upsweep
