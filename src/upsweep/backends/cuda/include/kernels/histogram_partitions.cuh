// The second step of a partitioned histogram (histogram.cuh): counts each partition in shared
// memory, and adds the counts to the table.
//
// If a partition has more slots than a block can count, several blocks read it and divide them.
#pragma once

#include "../partitions.cuh"
#include "../views.cuh"

namespace upsweep {

template <class Tuning, class Count> struct HistogramPartitions {
  using Layout = Partitions<Tuning>;
  static constexpr int threads = Tuning::threads, batch = Tuning::batch, slots = Tuning::slots;

  struct Shared {
    u32 counts[slots];
    u32 firsts[Tuning::finds_firsts ? slots : 1]; // from `start`
  };

  i64 start;
  Length end;
  Length bins;
  HistogramTables<Tuning, Count> tables;
  Layout partitions;

  UPSWEEP_FN void run(Shared& shared) const {
    const u32 partition = block_index() % Layout::count,
              lowest = block_index() / Layout::count * slots;
    const int size = greater(0ll, end.get() - start), bin_count = bins.get();
    const int used = lesser<int>(divide_up(bin_count, 8 * Layout::count) * 8 - lowest, slots);
    if (size == 0 || used <= 0 || bin_count <= 1 << Tuning::cache_bits) return;

    for (int slot = thread_index(); slot < used; slot += threads) {
      shared.counts[slot] = 0;
      if constexpr (Tuning::finds_firsts) shared.firsts[slot] = ~0u;
    }
    sync_block();

    const u32 units = divide_up(size, Tuning::tile_size) * Layout::units_each;
    UPSWEEP_NO_UNROLL
    for (u32 first = thread_index(); first < units; first += batch * threads) {
      typename Layout::Unit loaded[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        loaded[k] = read_pack<Layout::unit>(
            partitions.at(partition, lesser(first + k * threads, units - 1)));
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const u32 unit = first + k * threads;
        if (unit < units) count(shared, loaded[k], unit / Layout::units_each, lowest);
      }
    }
    sync_block();

    for (int slot = thread_index(); slot < used; slot += threads) {
      if (shared.counts[slot] == 0) continue;
      const u32 first = Tuning::finds_firsts ? shared.firsts[slot] : 0;
      tables.add(Layout::index_of(partition, lowest + slot), shared.counts[slot], start + first);
    }
  }

  UPSWEEP_FN static void count(Shared& shared, const typename Layout::Unit& unit, u32 tile,
                               u32 lowest) {
    UPSWEEP_UNROLL
    for (const u32 entry : unit.items) {
      const u32 slot = (entry & 0xffff) - lowest;
      if (slot >= slots) continue; // vacant, or another block's
      atomic_add(&shared.counts[slot], 1u);
      if constexpr (Tuning::finds_firsts) {
        atomic_min(&shared.firsts[slot], tile * Tuning::tile_size + (entry >> 16));
      }
    }
  }
};

} // namespace upsweep
