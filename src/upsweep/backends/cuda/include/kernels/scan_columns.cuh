// Serial scan or reduction of each column of each segment of rows. A thread walks down one column,
// and its neighbours down the next ones, so a warp's accesses coalesce.
#pragma once

#include "../operators.cuh"
#include "../views.cuh"

namespace upsweep {

template <class Tuning, class Source, class Operator, class Seeds, class Out, class Bounds>
struct ScanColumns {
  using Item = typename Source::Item;
  static constexpr int batch = Tuning::items; // rows whose loads are in flight together
  struct Shared {};

  Source source;
  Operator combine;
  Seeds seeds;
  Out out;
  Bounds bounds;
  i64 count, columns;

  UPSWEEP_FN void run(Shared&) const {
    const i64 own = static_cast<i64>(block_index()) * Tuning::threads + thread_index();
    const i64 segment = static_cast<u64>(own) / static_cast<u64>(columns);
    if (segment >= count) return;
    const i64 column = own - segment * columns;
    const i64 begin = bounds.load(segment).first, end = bounds.load(segment + 1).first;
    if (begin == end) return;

    Total<Item> running{};
    if constexpr (is_given<Seeds>) {
      const auto seed = seeds.load(own);
      running = {seed.rest, seed.first};
    }
    UPSWEEP_NO_UNROLL
    for (i64 row = begin; row < end; row += batch) {
      const int rows = lesser<i64>(end - row, batch);
      const i64 first = row * columns + column;
      Item items[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) items[k] = source.load(first + lesser(k, rows - 1) * columns);
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (k >= rows) continue;
        const Item earlier = running.value;
        running.append(combine, items[k]);
        if constexpr (!Tuning::reduces) {
          out.store(first + k * columns, Tuning::exclusive ? earlier : running.value);
        }
      }
    }
    if constexpr (Tuning::reduces) out.store(own, running.value);
  }
};

} // namespace upsweep
