// Finds the last position at which each place occurs, in one launch.
#pragma once

#include "../block/scatter_cache.cuh"
#include "../phases.cuh"

namespace upsweep {

template <class Tuning, class Places, class Out> struct ScatterLast {
  static constexpr int threads = Tuning::threads;
  struct Shared {
    ScatterCache<Tuning, AtomicMaximum<i32>> cache;
    Phases::Shared phases;
  };

  Places places;
  Out out;
  Length length;
  i64 chunk_size, count, table_address, counters_address;

  UPSWEEP_FN void run(Shared& shared) const {
    i32* const lasts = global_pointer<i32>(table_address);
    const i64 n = length.get();
    Phases phases{*global_pointer<PhaseCounters>(counters_address), shared.phases};
    phases.start();
    const auto clear = [&](int place, int none) { lasts[place] = none; };
    phases.run(block_count(), for_each_below<threads>(count, [](int) { return -1; }, clear));
    phases.run(divide_up(n, chunk_size), [&](u32 task) {
      shared.cache.apply(lasts, Chunk::of(task, chunk_size, n), places, Positions<i32>{},
                         [](i32 position, int, u32) { return position; });
    });
    const auto fetch = [&](int place) { return lasts[place]; };
    const auto write = [&](int place, i64 last) { out.store(place, {last}); };
    phases.finish(block_count(), for_each_below<threads>(count, fetch, write));
  }
};

} // namespace upsweep
