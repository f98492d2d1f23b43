// Counts the piles that histogram.cuh dealt, each in a table on chip, and adds them to the
// histogram.
//
// If a pile has more places than that table, several blocks read it and each counts its own.
#pragma once

#include "../partitions.cuh"
#include "../views.cuh"

namespace upsweep {

template <class Tuning, class Count> struct HistogramPartitions {
  using Dealt = Piles<Tuning>;
  static constexpr int threads = Tuning::threads, batch = Tuning::batch, places = Tuning::places;

  struct Shared {
    u32 counts[places];
    u32 firsts[Tuning::finds_firsts ? places : 1]; // from `start`
  };

  i64 start;
  Length end;
  Length bins;
  TallyTables<Tuning, Count> tables;
  Dealt piles;

  UPSWEEP_FN void run(Shared& shared) const {
    const u32 pile = block_index() % Dealt::count, lowest = block_index() / Dealt::count * places;
    const int size = greater(0ll, end.get() - start), bin_count = bins.get();
    const int used = lesser<int>(divide_up(bin_count, 8 * Dealt::count) * 8 - lowest, places);
    if (size == 0 || used <= 0 || bin_count <= 1 << Tuning::cache_bits) return;

    for (int place = thread_index(); place < used; place += threads) {
      shared.counts[place] = 0;
      if constexpr (Tuning::finds_firsts) shared.firsts[place] = ~0u;
    }
    sync_block();

    const u32 units = divide_up(size, Tuning::tile_size) * Dealt::units_each;
    UPSWEEP_NO_UNROLL
    for (u32 first = thread_index(); first < units; first += batch * threads) {
      typename Dealt::Unit loaded[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        loaded[k] = read_pack<Dealt::unit>(piles.at(pile, lesser(first + k * threads, units - 1)));
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const u32 unit = first + k * threads;
        if (unit < units) count(shared, loaded[k], unit / Dealt::units_each, lowest);
      }
    }
    sync_block();

    for (int place = thread_index(); place < used; place += threads) {
      if (shared.counts[place] == 0) continue;
      const u32 first = Tuning::finds_firsts ? shared.firsts[place] : 0;
      tables.add(Dealt::index_of(pile, lowest + place), shared.counts[place], start + first);
    }
  }

  UPSWEEP_FN static void count(Shared& shared, const typename Dealt::Unit& unit, u32 tile,
                               u32 lowest) {
    UPSWEEP_UNROLL
    for (const u32 entry : unit.items) {
      const u32 place = (entry & 0xffff) - lowest;
      if (place >= places) continue; // vacant, or another block's
      atomic_add(&shared.counts[place], 1u);
      if constexpr (Tuning::finds_firsts) {
        atomic_min(&shared.firsts[place], tile * Tuning::tile_size + (entry >> 16));
      }
    }
  }
};

} // namespace upsweep
