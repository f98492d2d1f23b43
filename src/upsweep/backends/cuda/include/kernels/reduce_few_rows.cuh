// Scatter-reduce of rows by an all-pairs search, for so few rows that sorting would cost the most.
//
// Each row has a block for every 32 packs of columns, which compares the row's place with all the
// others. Only the blocks of a place's first row continue. Each warp reduces the matching rows in
// its range of positions, and the warps then combine their totals from left to right.
//
// Invariants:
// - The order of operations depends on the places and their number alone.
// - One block reads and later writes each pack of the result, so `init` may read `out`.
#pragma once

#include "../operators.cuh"
#include "../view_packs.cuh"
#include "../warp/exchange.cuh"

namespace upsweep {

template <class Tuning, class Places, class Source, class Operator, class Init, class Out>
struct ReduceFewRows {
  static constexpr int warps = Tuning::threads / warp_size, longest_range = Tuning::most / warps;
  static constexpr int items = longest_range / warp_size;
  static constexpr int batch = Tuning::batch, width = Tuning::width;
  static_assert(items * Tuning::threads == Tuning::most && Tuning::most <= 1 << 16);
  using Part = PackOf<width, Source>;

  struct Shared {
    Part so_far[warp_size];
    u16 found[warps][longest_range];
    int counts[warps];
  };

  Places places;
  Source source;
  Operator combine;
  Init init;
  Out out;
  Length length;
  i64 columns;
  i64 blocks_each; // of a row

  UPSWEEP_FN void run(Shared& shared) const {
    const int own = block_index() / static_cast<int>(blocks_each), rows = length.get();
    if (own >= rows) return;
    const i64 place = places.load(own).first;
    const int count = find_rows(shared, place, rows);
    if (place < 0) return;
    sync_block();

    int first = 0, last = 0; // of the warps that found any
    UPSWEEP_UNROLL
    for (int warp = 0; warp < warps; ++warp) {
      if (shared.counts[warp] > 0) last = warp;
      if (shared.counts[warps - 1 - warp] > 0) first = warps - 1 - warp;
    }
    if (shared.found[first][0] != own) return;

    const i64 column = ((block_index() - own * blocks_each) * warp_size + lane_index()) * width;
    const bool has_work = count > 0 && column < columns;
    Part total{};
    if (has_work) {
      const i64 target = place * columns + column;
      if (warp_index() == first) shared.so_far[lane_index()] = load_pack<width>(init, target);
      total = reduce_rows(shared.found[warp_index()], count, column);
    }
    UPSWEEP_NO_UNROLL
    for (int warp = first; warp < last; ++warp) {
      Part& so_far = shared.so_far[lane_index()];
      if (has_work && warp == warp_index()) so_far = combined(combine, so_far, total);
      sync_block();
    }
    if (!has_work || warp_index() != last) return;
    total = combined(combine, shared.so_far[lane_index()], total);
    store_pack(out, place * columns + column, total);
  }

  // Lists the rows of this warp's part that have the place, and returns their number.
  UPSWEEP_FN int find_rows(Shared& shared, i64 place, int rows) const {
    const int range = (rows + warps - 1) / warps, begin = warp_index() * range;
    const int end = lesser(begin + range, rows);
    i64 others[items];
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) {
      others[k] = places.load(lesser(begin + k * warp_size + lane_index(), end - 1)).first;
    }
    int count = 0;
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) {
      const int row = begin + k * warp_size + lane_index();
      const bool is_match = row < end && others[k] == place;
      const u32 matches = ballot(is_match);
      if (is_match) shared.found[warp_index()][count + count_ones(matches & lower_lanes())] = row;
      count += count_ones(matches);
    }
    if (lane_index() == 0) shared.counts[warp_index()] = count;
    return count;
  }

  UPSWEEP_FN Part reduce_rows(const u16* rows, int count, i64 column) const {
    Part total = load_pack<width>(source, rows[0] * columns + column);
    UPSWEEP_NO_UNROLL
    for (int next = 1; next < count; next += batch) {
      // A branch around each load would serialise them, so the last row may be read again.
      Part parts[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        parts[k] = load_pack<width>(source, rows[lesser(next + k, count - 1)] * columns + column);
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (next + k < count) total = combined(combine, total, parts[k]);
      }
    }
    return total;
  }
};

} // namespace upsweep
