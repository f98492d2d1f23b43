// Copies a reader to a writer, a tile for each block.
//
// A thread loads all its items before it stores any, which keeps many loads in flight and lets
// the writer share memory with the reader, position for position.
#pragma once

#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Source, class Out> struct Transform {
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  static constexpr int width = lesser(store_width<Out>, items);
  struct Shared {};

  Source source;
  Out out;
  Length length;

  UPSWEEP_FN void run(Shared&) const {
    const i64 end = length.get();
    // A grid with a thread for each position gives each one, so as to end sooner.
    const int per_block =
        i64(block_count()) * threads >= length.capacity ? threads : threads * items;
    const i64 begin = static_cast<i64>(block_index()) * per_block;
    if (per_block < threads * items || begin + per_block > end) {
      const i64 stop = lesser(begin + per_block, end);
      UPSWEEP_NO_UNROLL
      for (i64 i = begin + thread_index(); i < stop; i += threads) out.store(i, source.load(i));
      return;
    }

    const i64 first = begin + thread_index() * width;
    PackOf<width, Source> packs[items / width];
    UPSWEEP_UNROLL
    for (int k = 0; k < items / width; ++k) {
      packs[k] = load_pack<width>(source, first + k * threads * width);
    }
    UPSWEEP_UNROLL
    for (int k = 0; k < items / width; ++k) store_pack(out, first + k * threads * width, packs[k]);
  }
};

} // namespace upsweep
