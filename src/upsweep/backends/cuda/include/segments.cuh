// Load-balanced search: finds the segments (ir/segments.py) that a tile of positions touches. Tiles
// divide the positions, not the segments, so every block has the same work whatever their lengths.
#pragma once

#include "views.cuh"
#include "warp/exchange.cuh"

namespace upsweep {

struct Extent {
  i64 start, stop;
};

// A whole sequence, for a kernel that also serves segments.
struct OneSegment {
  Length length;

  UPSWEEP_FN i64 end() const { return length.get(); }
  UPSWEEP_FN Extent around(i64) const { return {0, end()}; }
};

template <class Bounds> struct Segments {
  Bounds bounds;
  i64 count;
  i64 width; // of every segment, or 0

  UPSWEEP_FN i64 bound(i64 segment) const { return bounds.load(segment).first; }
  UPSWEEP_FN i64 end() const { return bound(count); }

  // The segment that holds a position before the end. The whole warp asks for the same one, and
  // each round of loads leaves a 32nd of the candidates.
  UPSWEEP_FN i64 holding(i64 position) const {
    if (width) return static_cast<u64>(position) / static_cast<u64>(width);
    i64 low = 0, high = count;
    while (high - low > 1) {
      const i64 step = (high - low + warp_size - 1) >> 5;
      const i64 probe = lesser(low + step * lane_index(), high);
      low += step * (count_ones(ballot(bound(probe) <= position)) - 1);
      high = lesser(low + step, high);
    }
    return low;
  }

  // The bounds of the segment that holds a position before the end. Each lane may ask for its own.
  UPSWEEP_FN Extent around(i64 position) const {
    const i64 segment = search({0, 0, count - 1, 0}, position);
    return {bound(segment), bound(segment + 1)};
  }

  // The segments of a tile's first and last positions.
  struct Span {
    i64 begin, first, last;
    int size;
  };
  UPSWEEP_FN Span span_of(i64 begin, int size) const {
    return {begin, holding(begin), holding(begin + size - 1), size};
  }

  // Some thread of the block calls `visit(segment, start, stop)` for each segment with an item in
  // the span. Its bounds count from the span's beginning, and may lie outside it.
  template <int Threads, class Visit> UPSWEEP_FN void each(const Span& span, Visit visit) const {
    // Where nearly all the segments are empty, it is quicker to search from each position.
    const bool is_sparse = span.last - span.first > 16 * span.size;
    const int turns = is_sparse ? span.size : span.last - span.first + 1;
    UPSWEEP_NO_UNROLL
    for (int turn = thread_index(); turn < turns; turn += Threads) {
      const i64 segment = is_sparse ? search(span, span.begin + turn) : span.first + turn;
      const i64 start = bound(segment) - span.begin, stop = bound(segment + 1) - span.begin;
      if (is_sparse ? turn == 0 || start == turn : start < stop) visit(segment, start, stop);
    }
  }

  UPSWEEP_FN i64 search(const Span& span, i64 position) const {
    i64 low = span.first, high = span.last + 1;
    while (high - low > 1) {
      const i64 middle = (low + high) >> 1;
      const bool is_reached = bound(middle) <= position;
      low = is_reached ? middle : low;
      high = is_reached ? high : middle;
    }
    return low;
  }
};

} // namespace upsweep
