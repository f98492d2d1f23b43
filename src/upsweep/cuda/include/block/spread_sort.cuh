// Sorts a tile whose keys are spread over a known range, at about the cost of one radix pass.
//
// The range is cut into as many bins as the tile has slots, so a bin holds an entry or two.
// Entries go to their bins in any order. Each then finds its place by comparing itself with the
// rest of its bin, and equal keys compare by where they came from, which makes the sort stable.
#pragma once

#include "../sort/entries.cuh"
#include "scan.cuh"

namespace upsweep {

template <class Tuning, class Order, class Payload> struct SpreadSort {
  using Word = typename Order::Word;
  static constexpr int threads = Tuning::threads, items = Tuning::spread_items;
  static constexpr int capacity = threads * items;
  // An odd number, so that threads that walk their own bins never collide in a memory bank.
  static constexpr int bins_each = Tuning::bins_each | 1, bins = threads * bins_each;
  static constexpr bool has_payload = is_present<Payload>;
  static_assert(capacity <= 1 << 16);

  struct Shared {
    Word words[capacity];                                    // by bin
    alignas(8) Payload payloads[has_payload ? capacity : 1]; // as they came
    u16 origins[has_payload ? capacity : 1];                 // by bin
    u32 bounds[bins + 1];
    u32 comparisons;
    BlockScan<u32, threads> block;
  };

  // Maps ranks from `low` to `high` onto the bins, in order.
  struct Bins {
    Word low;
    int shift;
    u32 scale;

    UPSWEEP_FN Bins(Word low, Word high) : low(low), shift(leading_zeros(high - low)) {
      // Rounding the scale down by one makes up for the error of the division.
      scale = static_cast<u32>(bins * 4294967296.0f / (stretch(high) + 1.0f)) - 1;
    }
    UPSWEEP_FN u32 stretch(Word rank) const { return (rank - low) << shift >> (Order::bits - 32); }
    UPSWEEP_FN u32 of(Word rank) const { return multiply_high(stretch(rank), scale); }
  };

  // Returns false, having written nothing, if the keys bunch up too much for this method.
  // A barrier must come between two calls.
  template <class Source, class Sink>
  UPSWEEP_FN static bool sort(Shared& shared, const Source& source, int count, int cut,
                              const Sink& sink) {
    const int thread = thread_index(), remaining = count - thread;
    const Word low_bits = (Word(1) << cut) - 1;
    const Bins bin(Order::rank(source.load(0).word) & ~low_bits,
                   Order::rank(source.load(count - 1).word) | low_bits);

    Entry<Word, Payload> entries[items] = {};
    UPSWEEP_UNROLL
    for (int row = 0; row < items; ++row) {
      if (row * threads < remaining) entries[row] = source.load(row * threads + thread);
    }

    // Once a bin is filled, its cursor is also where the next bin starts.
    u32* const cursors = shared.bounds + 1;
    UPSWEEP_UNROLL
    for (int k = 0; k < bins_each; ++k) cursors[k * threads + thread] = 0;
    if (thread == 0) shared.bounds[0] = shared.comparisons = 0;
    sync_block();

    UPSWEEP_UNROLL
    for (int row = 0; row < items; ++row) {
      const int origin = row * threads + thread;
      if (row * threads >= remaining) break;
      atomic_add(cursors + bin.of(Order::rank(entries[row].word)), 1u);
      if constexpr (has_payload) shared.payloads[origin] = entries[row].payload;
    }
    sync_block();

    counts_to_starts(shared, cursors + thread * bins_each);
    sync_block();
    if (shared.comparisons > Tuning::comparison_limit * count) return false;

    UPSWEEP_UNROLL
    for (int row = 0; row < items; ++row) {
      const int origin = row * threads + thread;
      if (row * threads >= remaining) break;
      const u32 slot = atomic_add(cursors + bin.of(Order::rank(entries[row].word)), 1u);
      shared.words[slot] = entries[row].word;
      if constexpr (has_payload) shared.origins[slot] = origin;
    }
    sync_block();

    for (int slot = thread; slot < count; slot += threads) {
      Entry<Word, Payload> entry{shared.words[slot]};
      if constexpr (has_payload) entry.payload = shared.payloads[shared.origins[slot]];
      sink.store(place_of(shared, slot, bin), entry);
    }
    return true;
  }

  UPSWEEP_FN static void counts_to_starts(Shared& shared, u32* own) {
    u32 total = 0, comparisons = 0;
    UPSWEEP_UNROLL
    for (int k = 0; k < bins_each; ++k) {
      total += own[k];
      comparisons += own[k] * own[k];
    }
    // Most threads have too few to matter, and spare the counter.
    if (comparisons > 8 * bins_each) atomic_add(&shared.comparisons, comparisons);

    u32 start = shared.block.exclusive_sum(total);
    UPSWEEP_UNROLL
    for (int k = 0; k < bins_each; ++k) {
      const u32 size = own[k];
      own[k] = start;
      start += size;
    }
  }

  UPSWEEP_FN static u32 place_of(const Shared& shared, u32 slot, const Bins& bin) {
    const auto tie_break = [&](u32 at) -> u32 { return has_payload ? shared.origins[at] : at; };
    const Word rank = Order::rank(shared.words[slot]);
    const u32 own_tie_break = tie_break(slot), own_bin = bin.of(rank);
    const u32 begin = shared.bounds[own_bin], end = shared.bounds[own_bin + 1];
    u32 place = begin;
    UPSWEEP_NO_UNROLL
    for (u32 other = begin; other < end; ++other) {
      const Word other_rank = Order::rank(shared.words[other]);
      place += other_rank < rank || (other_rank == rank && tie_break(other) < own_tie_break);
    }
    return place;
  }
};

} // namespace upsweep
