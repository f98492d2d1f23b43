// Scatter-reduce of integers, a chunk for each block: see block/scatter_cache.cuh.
#pragma once

#include "../block/scatter_cache.cuh"

namespace upsweep {

template <class Tuning, class Atomic, class Places, class Source> struct ScatterAtomic {
  using Word = typename Atomic::Word;
  using Shared = ScatterCache<Tuning, Atomic>;

  Places places;
  Source source;
  Length length;
  i64 chunk_size, table_address;

  UPSWEEP_FN void run(Shared& shared) const {
    const Chunk chunk = Chunk::of(block_index(), chunk_size, length.get());
    shared.apply(global_pointer<Word>(table_address), chunk, places, source,
                 [](Word item, int, u32) { return item; });
  }
};

} // namespace upsweep
