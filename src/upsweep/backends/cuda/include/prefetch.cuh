// Software prefetch into the L2 cache, for a block that has yet to start.
//
// A block in its look-back loads nothing, and every tile waits for the slowest load before it.
// Prefetching keeps memory busy in the meantime, and makes those loads fast.
#pragma once

#include "views.cuh"

namespace upsweep {

template <class View> UPSWEEP_FN void prefetch(const View&, i64, int) {}

template <class T> UPSWEEP_FN void prefetch_array(const T* items, int count) {
  // Rounding inwards stays within the array.
  const i64 first = (reinterpret_cast<i64>(items) + 15) & -16;
  const i64 end = reinterpret_cast<i64>(items + count) & -16;
  if (first < end) prefetch_bytes(first, end - first);
}

template <class T, bool Aligned>
UPSWEEP_FN void prefetch(const Dense<T, Aligned>& view, i64 begin, int count) {
  prefetch_array(view.at(begin), count);
}

template <class Left, class Right>
UPSWEEP_FN void prefetch(const Zipped<Left, Right>& view, i64 begin, int count) {
  prefetch(view.left, begin, count);
  prefetch(view.right, begin, count);
}

template <class Function, class Source>
UPSWEEP_FN void prefetch(const Mapped<Function, Source>& view, i64 begin, int count) {
  prefetch(view.source, begin, count);
}

template <class Source, class Indices>
UPSWEEP_FN void prefetch(const Gathered<Source, Indices>& view, i64 begin, int count) {
  prefetch(view.indices, begin, count);
}

// For the block of the tile at `begin`: fetches the tile about `Bytes` of items further on.
template <int Bytes, int TileSize, class View>
UPSWEEP_FN void prefetch_later_tile(const View& view, i64 begin, i64 n) {
  const i64 later = begin + Bytes / sizeof(view.load(0)) / TileSize * TileSize;
  if (Bytes > 0 && thread_index() == 0 && later + TileSize <= n) prefetch(view, later, TileSize);
}

} // namespace upsweep
