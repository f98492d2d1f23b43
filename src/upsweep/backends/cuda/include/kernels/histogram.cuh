// Privatised histogram: counts how often each index occurs, and finds its first position.
//
// Atomics on one address of global memory serialise. So a block counts the common indices of its
// chunk in a direct-mapped cache in shared memory, and adds that to the table at the end. A sample
// of the chunk chooses which indices are cached. Unclaimed slots serve the lowest indices, so a
// small table is counted entirely in shared memory.
//
// Even on different addresses, global atomics are six times slower than reading. So a long input
// partitions its other indices (partitions.cuh) for histogram_partitions.cuh to count. Only an
// index whose partition is full goes straight to the table.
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
  static constexpr int cache_bits = Tuning::cache_bits, slots = 1 << cache_bits;
  static constexpr bool is_partitioned = Tuning::partition_depth > 0;
  using Layout = Partitions<Tuning>;
  using Entry = typename Layout::Entry;
  static_assert(tile_size % batch_size == 0 && tile_size <= 1 << 16);

  struct Staging {
    // An odd number of units avoids bank conflicts between partitions.
    alignas(16) Entry entries[Layout::count][(Layout::units_each | 1) * Layout::unit];
    u32 sizes[Layout::count];
  };
  struct Shared {
    u32 tags[slots]; // one more than the high bits of the index; 0 if unclaimed
    u32 counts[slots];
    u32 firsts[Tuning::finds_firsts ? slots : 1]; // from the start of the chunk
    Choose<is_partitioned, Staging, Nothing> staging;
  };

  Indices indices;
  i64 start;
  Length end;
  Length bins;
  i64 chunk_size; // whole tiles
  HistogramTables<Tuning, Count> tables;
  Layout partitions;

  UPSWEEP_FN bool has_bin(u64 index) const { return index < static_cast<u64>(bins.capacity); }
  UPSWEEP_FN static u32 high_bits(i64 index) { return index >> cache_bits; }
  UPSWEEP_FN static u32 skew(u32 high) { return high * golden >> (32 - cache_bits); }
  UPSWEEP_FN static u32 slot_of(i64 index) {
    return (static_cast<u32>(index) + skew(high_bits(index))) % slots;
  }
  UPSWEEP_FN static u32 owner(const Shared& shared, u32 slot) {
    return greater(shared.tags[slot], 1u) - 1;
  }

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 begin = start + block_index() * chunk_size;
    const int size = greater(0ll, lesser(end.get() - begin, chunk_size));
    if (size == 0) return;

    const u32 sampled = multiply_high(thread_index() * golden, size);
    const i64 candidate = indices.load(begin + sampled).first;
    for (int slot = thread_index(); slot < slots; slot += threads) {
      shared.tags[slot] = shared.counts[slot] = 0;
      if constexpr (Tuning::finds_firsts) shared.firsts[slot] = ~0u;
    }
    if constexpr (is_partitioned) clear_staging(shared.staging, [](u32, u32, const Entry*) {});
    sync_block();
    if (has_bin(candidate)) {
      atomic_compare_exchange(&shared.tags[slot_of(candidate)], 0, high_bits(candidate) + 1);
    }
    sync_block();

    UPSWEEP_NO_UNROLL
    for (int done = 0; done < size; done += tile_size) {
      count_tile(shared, begin, done, size);
      if constexpr (is_partitioned) {
        if (bins.get() > slots) flush(shared.staging, (begin - start + done) / tile_size);
      }
    }
    sync_block();

    for (int slot = thread_index(); slot < slots; slot += threads) {
      if (shared.counts[slot] == 0) continue;
      const u32 high = owner(shared, slot);
      const i64 index = static_cast<i64>(high) << cache_bits | (slot - skew(high)) % slots;
      const u32 first = Tuning::finds_firsts ? shared.firsts[slot] : 0;
      tables.add(index, shared.counts[slot], begin + first);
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
    if constexpr (is_partitioned) index = static_cast<u32>(index);
    const u32 slot = slot_of(index);
    if (owner(shared, slot) == high_bits(index)) {
      atomic_add(&shared.counts[slot], 1u);
      if constexpr (Tuning::finds_firsts) {
        if (offset < shared.firsts[slot]) atomic_min(&shared.firsts[slot], offset);
      }
      return;
    }
    if constexpr (is_partitioned) {
      const u32 partition = Layout::partition_of(index),
                filled = atomic_add(&shared.staging.sizes[partition], 1u);
      if (filled < Tuning::partition_depth) {
        shared.staging.entries[partition][filled] =
            offset % tile_size << 16 | Layout::slot_of(index);
        return;
      }
    }
    tables.add(index, 1, begin + offset);
  }

  UPSWEEP_FN void flush(Staging& staging, u32 tile) const {
    sync_block();
    clear_staging(staging, [&](u32 partition, u32 unit, const Entry* entries) {
      write_pack(partitions.at(partition, tile * Layout::units_each + unit),
                 read_pack<Layout::unit>(entries));
    });
    sync_block();
  }

  // Calls `take(partition, number of a unit, its entries)` just before each unit is cleared.
  template <class Take> UPSWEEP_FN static void clear_staging(Staging& staging, Take take) {
    typename Layout::Unit cleared;
    for (Entry& entry : cleared.items) entry = Layout::vacant;
    for (u32 i = thread_index(); i < Layout::count * Layout::units_each; i += threads) {
      const u32 partition = i / Layout::units_each, unit = i % Layout::units_each;
      Entry* const entries = staging.entries[partition] + unit * Layout::unit;
      take(partition, unit, entries);
      write_pack(entries, cleared);
    }
    for (int partition = thread_index(); partition < Layout::count; partition += threads)
      staging.sizes[partition] = 0;
  }
};

} // namespace upsweep
