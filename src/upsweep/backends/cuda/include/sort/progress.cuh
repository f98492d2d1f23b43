// How the blocks of one launch go through all the passes of a sort. Between two passes a block
// waits for the tiles, not for the other blocks. Only running blocks hold tiles, so the grid need
// not be resident all at once.
//
// A pass places its entries by counts from an earlier read. If keys have changed since, it is
// torn: some entries share a position, and other positions get none. The sort then ends, and one
// block copies the input to the output as it is, so that no item is lost.
#pragma once

#include "../warp/exchange.cuh"

namespace upsweep {

// In global memory, and zero at first.
struct PassTallies {
  u32 tickets[8], tiles_done[8];
};

// A block's own, in shared memory.
struct Progress {
  static constexpr u32 torn_bit = 1u << 31; // of `PassTallies::tiles_done`
  u32 ticket, tiles_done;
  bool is_torn, must_copy;

  // What this and `end_pass` learn can be read after the next barrier.
  UPSWEEP_FN void start(PassTallies& all) {
    if (thread_index() == 0) *this = {atomic_add(all.tickets, 1u)};
  }

  // Waits for every tile, unless the pass is the last and this block has found no tear.
  UPSWEEP_FN void end_pass(PassTallies& all, int index, bool is_last, u32 tiles) {
    sync_block();
    if (thread_index() == warp_size && !is_last) ticket = atomic_add(all.tickets + index + 1, 1u);
    if (thread_index() != 0) return;
    u32* const done = all.tiles_done + index;
    if (is_torn) must_copy = atomic_or(done, torn_bit) < torn_bit;
    add_releasing(done, tiles_done);
    tiles_done = 0;
    if (is_last && !must_copy) return;
    u32 seen;
    while ((seen = load_acquiring(done)) % torn_bit < tiles) pause();
    is_torn = seen >= torn_bit;
  }
};

template <int Threads, class Input, class Output>
UPSWEEP_FN void copy_unsorted(const Input& input, const Output& output, i64 begin, i64 end) {
  UPSWEEP_NO_UNROLL
  for (i64 i = begin + thread_index(); i < end; i += Threads) output.store(i, input.load(i));
}

} // namespace upsweep
