// Stable multi-way partition, for no more bins than a block has threads.
//
// A block places one tile, an item for each thread. It needs each bin's count in the earlier tiles
// and in all. For a short input it counts all the indices itself. For a longer one, an earlier
// launch leaves each tile's counts in a table, which it adds up. So no block waits for another.
//
// If the indices change meanwhile, two items may get one place, but no place is out of bounds.
#pragma once

#include "../block/scan.cuh"
#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Indices, class Places, class Sources, class Starts>
struct PartitionFew {
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  static constexpr int warps = threads / warp_size;

  struct Shared {
    u32 before[threads], rest[threads]; // each bin's items in earlier tiles, and in the others
    u8 in_warp[warps][threads];
    u32 starts[threads], kept[threads];
    BlockScan<u32, threads> block;
  };

  Indices indices;
  Places places;
  Sources sources;
  Starts starts;
  i64 count, bin_count, align, capacity, size;
  i64 table_address, bin_bits; // a row of 2^bin_bits counts for each tile; or no address
  i64 fills_table;

  UPSWEEP_FN void run(Shared& shared) const {
    let_next_kernel_start();
    const int thread = thread_index(), own = block_index() * threads + thread;
    const i64 index = own < count ? indices.load(own).first : -1;
    const int bin = has_bin(index) ? index : bin_count;
    shared.before[thread] = shared.rest[thread] = 0;
    if (fills_table) return fill_table(shared, bin);
    if (has_bin(thread)) {
      UPSWEEP_UNROLL
      for (int warp = 0; warp < warps; ++warp) shared.in_warp[warp][thread] = 0;
    }
    sync_block();

    table_address ? add_up_table(shared) : count_all(shared, own);
    const u32 peers = peers_of(bin), rank_in_warp = count_ones(peers & lower_lanes());
    if (has_bin(bin) && rank_in_warp == 0) shared.in_warp[warp_index()][bin] = count_ones(peers);
    sync_block();
    lay_out(shared);
    sync_block();

    const i64 place = has_bin(bin) ? place_of(shared, bin, rank_in_warp) : -1;
    if (own < count) places.store(own, {place});
    if (place >= 0) sources.store(place, {i64(own)});
    if (own < size && is_gap(shared, own)) sources.store(own, {-1ll});
  }

  UPSWEEP_FN bool has_bin(u64 index) const { return index < bin_count; }
  UPSWEEP_FN u32* table() const { return global_pointer<u32>(table_address); }

  UPSWEEP_FN void fill_table(Shared& shared, int bin) const {
    sync_block();
    if (has_bin(bin)) atomic_add(shared.rest + bin, 1u);
    sync_block();
    const int thread = thread_index();
    if (thread >> bin_bits == 0)
      table()[(block_index() << bin_bits) + thread] = shared.rest[thread];
  }

  // A row's length divides the block's, so a thread stays with one bin.
  UPSWEEP_FN void add_up_table(Shared& shared) const {
    const int own_row = block_index() << bin_bits, end = divide_up<int>(count, threads) << bin_bits;
    u32 before = 0, rest = 0;
    UPSWEEP_NO_UNROLL
    for (int first = thread_index(); first < end; first += items * threads) {
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) {
        const int at = first + k * threads;
        const u32 found = at < end ? table()[at] : 0;
        (at < own_row ? before : rest) += found;
      }
    }
    const int bin = thread_index() & ((1 << bin_bits) - 1);
    atomic_add(shared.before + bin, before);
    atomic_add(shared.rest + bin, rest);
  }

  UPSWEEP_FN void count_all(Shared& shared, int own) const {
    const int end = count;
    UPSWEEP_NO_UNROLL
    for (int first = thread_index(); first < end; first += items * threads) {
      const auto loaded = load_strided<items, threads>(indices, first, end);
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) {
        const int position = first + k * threads;
        const i64 index = loaded.items[k].first;
        u32* const counts = position < own ? shared.before : shared.rest;
        if (position < end && has_bin(index)) atomic_add(counts + index, 1u);
      }
    }
  }

  // The lanes that have the same bin.
  UPSWEEP_FN u32 peers_of(u32 bin) const {
    u32 peers = ~0u;
    for (u32 bit = 1; bit <= bin_count; bit *= 2) peers &= lanes_sharing_bit(bin, bit);
    return peers;
  }

  // Thread b finds where bin b starts.
  UPSWEEP_FN void lay_out(Shared& shared) const {
    const int bin = thread_index();
    const u32 found = has_bin(bin) ? shared.before[bin] + shared.rest[bin] : 0;
    const u32 kept = lesser<u32>(found, capacity), padded = divide_up<u32>(kept, align) * align;
    const u32 start = shared.block.exclusive_sum(padded);
    shared.starts[bin] = start;
    shared.kept[bin] = kept;
    if (block_index() > 0) return;
    if (has_bin(bin)) starts.store(bin, {i64(start)});
    if (bin == bin_count - 1) starts.store(bin_count, {i64(start + padded)});
  }

  UPSWEEP_FN static i64 place_of(const Shared& shared, int bin, u32 rank_in_warp) {
    const int own_warp = warp_index();
    u32 rank = shared.before[bin] + rank_in_warp;
    UPSWEEP_UNROLL
    for (int warp = 0; warp < warps - 1; ++warp) {
      if (warp < own_warp) rank += shared.in_warp[warp][bin];
    }
    return rank < shared.kept[bin] ? i64(shared.starts[bin] + rank) : -1;
  }

  // Searches for the last bin that starts at or before the place.
  UPSWEEP_FN static bool is_gap(const Shared& shared, u32 place) {
    int bin = 0;
    UPSWEEP_UNROLL
    for (int step = threads / 2; step; step /= 2) {
      if (shared.starts[bin + step] <= place) bin += step;
    }
    return place - shared.starts[bin] >= shared.kept[bin];
  }
};

} // namespace upsweep
