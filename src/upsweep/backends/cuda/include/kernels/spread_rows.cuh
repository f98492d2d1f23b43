// Copies each row to the few that it picks, and zeros to the gaps between them. A gather would do
// the same, but read a row once for each copy.
//
// A thread takes one pack of columns: of one row's copies, and of as many rows that may be gaps.
#pragma once

#include "../picks.cuh"

namespace upsweep {

template <class Tuning, class Source, class Picks, class Gaps, class Out> struct SpreadRows {
  static constexpr int width = Tuning::width, batch = Tuning::batch;
  using Part = PackOf<width, Source>;
  struct Shared {};

  Source source;
  Picks picks;
  Gaps gaps;
  Out out;
  i64 rows, each, size, columns;

  UPSWEEP_FN void run(Shared&) const {
    const auto [row, column] = RowPart::own<Tuning::threads, width>(columns);
    const i64 first = row * each, end = first + each;
    if (row < rows) copy(load_pack<width>(source, row * columns + column), first, end, column);
    clear(first, lesser(end, size), column);
  }

  UPSWEEP_FN void copy(const Part& part, i64 first, i64 end, i64 column) const {
    UPSWEEP_NO_UNROLL
    for (; first < end; first += batch) {
      const auto loaded = load_strided<batch, 1>(picks, first, end);
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const auto pick = loaded.items[k];
        if (first + k >= end || pick.first < 0) continue;
        store_pack(out, pick.first * columns + column, weighted(part, pick));
      }
    }
  }

  UPSWEEP_FN void clear(i64 first, i64 end, i64 column) const {
    UPSWEEP_NO_UNROLL
    for (; first < end; first += batch) {
      const auto is_gap = load_strided<batch, 1>(gaps, first, end);
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (first + k >= end || !is_gap.items[k].first) continue;
        store_pack(out, (first + k) * columns + column, Part{});
      }
    }
  }
};

} // namespace upsweep
