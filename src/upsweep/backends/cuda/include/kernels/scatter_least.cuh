// Finds the least unsigned word of each place, in one launch.
#pragma once

#include "../block/scatter_cache.cuh"
#include "../phases.cuh"

namespace upsweep {

template <class Tuning, class Places, class Words, class Out> struct ScatterLeast {
  using Word = decltype(Words::Item::first);
  using Atomic = AtomicMinimum<Word>;
  static constexpr int threads = Tuning::threads;
  struct Shared {
    ScatterCache<Tuning, Atomic> cache;
    Phases::Shared phases;
  };

  Places places;
  Words words;
  Out out;
  Length length;
  i64 chunk_size, count, table_address, counters_address;

  UPSWEEP_FN void run(Shared& shared) const {
    Word* const least = global_pointer<Word>(table_address);
    const i64 n = length.get();
    Phases phases{*global_pointer<PhaseCounters>(counters_address), shared.phases};
    phases.start();
    const auto clear = [&](int place, int) { least[place] = Atomic::identity; };
    phases.run(block_count(), for_each_below<threads>(count, [](int) { return 0; }, clear));
    phases.run(divide_up(n, chunk_size), [&](u32 task) {
      shared.cache.apply(least, Chunk::of(task, chunk_size, n), places, words,
                         [](Word word, int, u32) { return word; });
    });
    const auto fetch = [&](int place) { return least[place]; };
    const auto write = [&](int place, Word word) { out.store(place, {word}); };
    phases.finish(block_count(), for_each_below<threads>(count, fetch, write));
  }
};

} // namespace upsweep
