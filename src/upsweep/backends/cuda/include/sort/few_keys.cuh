// Keys that take only a few values, however wide, need one pass (plan.cuh).
//
// The sample lists the values, and finds a multiplicative hash that gives each its own digit. If
// the histogram meets no other key, the pass partitions by that digit, into buckets that are laid
// out in the order of their keys.
#pragma once

#include "../warp/exchange.cuh"
#include "scale.cuh"

namespace upsweep {

struct FewKeys {
  static constexpr int capacity = warp_size;

  u32 count; // 0 if this route is closed
  Scale hash;
  u64 ranks[capacity];
};

// A block's counts of those keys, in shared memory.
template <class Word> struct FewKeyCounts {
  // By digit. The first key also fills the unused slots, since no lookup of it goes to them.
  Word ranks[radix];
  u32 counts[radix];

  // Ends with a barrier.
  UPSWEEP_FN void start(const FewKeys& few) {
    const int thread = thread_index();
    const Word own = few.ranks[thread % few.count];
    if (thread < radix) ranks[thread] = few.ranks[0], counts[thread] = 0;
    sync_block();
    if (thread < few.count) ranks[few.hash.top_digit(own)] = own;
    sync_block();
  }

  // Counts none of them, and returns false, if one is not among the few.
  template <class Held, int N> UPSWEEP_FN bool add(const Scale& hash, const Held (&batch)[N]) {
    Word differences = 0;
    UPSWEEP_UNROLL
    for (const Word rank : batch) differences |= ranks[hash.top_digit(rank)] ^ rank;
    if (differences) return false;
    UPSWEEP_UNROLL
    for (const Word rank : batch) atomic_add(counts + hash.top_digit(rank), 1u);
    return true;
  }
};

} // namespace upsweep
