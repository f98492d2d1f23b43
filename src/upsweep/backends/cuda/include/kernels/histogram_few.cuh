// Histogram in one launch, for so few bins that each block counts them all in shared memory.
//
// The blocks add their counts to a table. The last to finish writes it out, and leaves it zero.
#pragma once

#include "../block/scan.cuh"
#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Indices, class Out> struct HistogramFew {
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  static constexpr int tile_size = threads * items, width = lesser(load_width<Indices>, items);

  struct Shared {
    u32 counts[Tuning::most_bins];
    bool is_last;
  };

  Indices indices;
  Out out;
  Length length;
  i64 bin_count;
  i64 table_address; // the counts, and then the arrivals; one block needs none

  UPSWEEP_FN void run(Shared& shared) const {
    const int bins = bin_count;
    for (int bin = thread_index(); bin < bins; bin += threads) shared.counts[bin] = 0;
    sync_block();
    count_items(shared);
    sync_block();

    u64* const table = global_pointer<u64>(table_address);
    const bool is_alone = block_count() == 1;
    if (!is_alone) {
      for (int bin = thread_index(); bin < bins; bin += threads) {
        if (shared.counts[bin]) global_add(table + bin, u64{shared.counts[bin]});
      }
      if (!arrives_last(reinterpret_cast<u32*>(table + bins), shared.is_last)) return;
      if (thread_index() == 0) table[bins] = 0;
    }
    UPSWEEP_NO_UNROLL
    for (int bin = thread_index(); bin < bins; bin += threads) {
      out.store(bin, {i64(is_alone ? shared.counts[bin] : load_relaxed(table + bin))});
      if (!is_alone) table[bin] = 0;
    }
  }

  UPSWEEP_FN void count_items(Shared& shared) const {
    const auto count = [&](u64 index) {
      if (index < bin_count) atomic_add(&shared.counts[index], 1u);
    };
    // Whole tiles while there is one for every block, and then an equal share of the rest.
    const i64 n = length.get(), round = i64(block_count()) * tile_size;
    i64 done = 0;
    UPSWEEP_NO_UNROLL
    for (; done + round <= n; done += round) {
      const i64 first = done + block_index() * tile_size + thread_index() * width;
      const auto loaded = load_packs<width, items / width, threads * width>(indices, first);
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) count(loaded.items[k].first);
    }
    constexpr int few = lesser(items, 4);
    const i64 share = divide_up<u32>(n - done, block_count() * threads) * threads;
    const i64 begin = done + block_index() * share, end = lesser(begin + share, n);
    UPSWEEP_NO_UNROLL
    for (i64 first = begin + thread_index(); first < end; first += few * threads) {
      const auto loaded = load_strided<few, threads>(indices, first, end);
      UPSWEEP_UNROLL
      for (int k = 0; k < few; ++k) {
        if (first + k * threads < end) count(loaded.items[k].first);
      }
    }
  }
};

} // namespace upsweep
