// Copies each row to several places, and zeros to the gaps between them. A gather would do the
// same, but read a row once for each copy.
//
// A thread takes one pack of columns: of one row's copies, and of as many rows that may be gaps.
#pragma once

#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Source, class Places, class Gaps, class Out> struct SpreadRows {
  static constexpr int width = Tuning::width, batch = Tuning::batch;
  using Part = PackOf<width, Out>;
  struct Shared {};

  Source source;
  Places places;
  Gaps gaps;
  Out out;
  i64 rows, copies, size, columns;

  UPSWEEP_FN void run(Shared&) const {
    const u64 own = static_cast<u64>(block_index()) * Tuning::threads + thread_index();
    const i64 row = own / (static_cast<u64>(columns) / width);
    const i64 column = own * width - row * columns, first = row * copies;
    if (row < rows) copy(load_pack<width>(source, own * width), first, first + copies, column);
    clear(first, lesser(first + copies, size), column);
  }

  UPSWEEP_FN void copy(const PackOf<width, Source>& pack, i64 first, i64 end, i64 column) const {
    UPSWEEP_NO_UNROLL
    for (; first < end; first += batch) {
      const auto to = load_strided<batch, 1>(places, first, end);
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (first + k >= end || to.items[k].first < 0) continue;
        Part part;
        UPSWEEP_UNROLL
        for (int i = 0; i < width; ++i) part.items[i] = with_rest(pack.items[i], to.items[k]);
        store_pack(out, to.items[k].first * columns + column, part);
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

  // The item, and then any fields that came with its place.
  template <class Item, class Place>
  UPSWEEP_FN static auto with_rest(const Item& item, const Place& place) {
    if constexpr (is_same<Place, Record<i64>>) {
      return item;
    } else {
      return join(item, place.rest);
    }
  }
};

} // namespace upsweep
