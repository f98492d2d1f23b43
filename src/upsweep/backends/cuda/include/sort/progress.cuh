// Persistent blocks: how one launch runs all the passes of a sort. Between two passes a block waits
// for the tiles to be done, not for the other blocks. Only running blocks hold tiles, so the whole
// grid need not be resident.
//
// A pass places entries by a histogram taken earlier. If the keys have changed since, it is stale:
// some entries collide, and some positions get none. The sort then stops, and one block copies the
// input to the output unsorted, so that no item is lost.
#pragma once

#include "../warp/exchange.cuh"

namespace upsweep {

// In global memory, and zero at first.
struct PassCounters {
  u32 tile_counters[8], tiles_done[8];
};

// A block's own, in shared memory.
struct Progress {
  static constexpr u32 stale_bit = 1u << 31; // of `PassCounters::tiles_done`
  u32 tile_id, tiles_done;
  bool is_stale, must_copy;

  // What this and `end_pass` learn can be read after the next barrier.
  UPSWEEP_FN void start(PassCounters& all) {
    if (thread_index() == 0) *this = {atomic_add(all.tile_counters, 1u)};
  }

  // Waits for every tile, unless the pass is the last and this block has not found it stale.
  UPSWEEP_FN void end_pass(PassCounters& all, int index, bool is_last, u32 tiles) {
    sync_block();
    if (thread_index() == warp_size && !is_last)
      tile_id = atomic_add(all.tile_counters + index + 1, 1u);
    if (thread_index() != 0) return;
    u32* const done = all.tiles_done + index;
    if (is_stale) must_copy = atomic_or(done, stale_bit) < stale_bit;
    add_releasing(done, tiles_done);
    tiles_done = 0;
    if (is_last && !must_copy) return;
    u32 seen;
    while ((seen = load_acquiring(done)) % stale_bit < tiles) pause();
    is_stale = seen >= stale_bit;
  }
};

template <int Threads, class Input, class Output>
UPSWEEP_FN void copy_unsorted(const Input& input, const Output& output, i64 begin, i64 end) {
  UPSWEEP_NO_UNROLL
  for (i64 i = begin + thread_index(); i < end; i += Threads) output.store(i, input.load(i));
}

} // namespace upsweep
