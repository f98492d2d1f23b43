// Radix select by a block, over distinct 64-bit keys that it can visit any number of times.
//
// A histogram divides the range that holds the k-th key evenly among the threads. Once few keys
// are left in that range, they are listed and ranked, so that equal logits cost no more passes.
#pragma once

#include "../block/scan.cuh"
#include "../sort/order.cuh"

namespace upsweep {

template <int Threads> struct BlockSelect {
  static constexpr u32 few = lesser(Threads, 128);

  // The `size` keys from `low` to `high`, of which the greatest `wanted` are among the k.
  struct Bucket {
    u64 low, high;
    u32 wanted, size;
  };

  Bucket bucket;
  u64 listed[few];
  u32 bins[Threads], count;
  BlockScan<u32, Threads> scan;

  // A cut, no less than `low`, which from k to `k + slack` keys reach; `low` if there are fewer.
  // `visit(cut, use)` calls `use(key)` for the keys from a cut upwards. None is above `high`.
  template <class Visit> UPSWEEP_FN u64 cut(u64 low, u64 high, u32 k, u32 slack, Visit visit) {
    const int thread = thread_index();
    Bucket now{low, high, k, ~0u};
    UPSWEEP_NO_UNROLL
    while (now.size - now.wanted > slack && now.low < now.high) {
      const int shift = greater(bit_length(now.high - now.low) - bit_length(Threads - 1), 0);
      sync_block();
      bins[thread] = 0;
      if (thread == 0) count = 0, bucket = {now.low, now.low}; // unless a thread finds the k-th
      sync_block();
      visit(now.low, [&](u64 key) {
        if (key > now.high) return;
        if (now.size > few) {
          atomic_add(bins + ((now.high - key) >> shift), 1u);
        } else if (const u32 slot = atomic_add(&count, 1u); slot < few) {
          listed[slot] = key;
        }
      });
      sync_block();
      now.size > few ? narrow(now, shift) : rank(now);
      sync_block();
      now = bucket;
    }
    return now.low;
  }

  UPSWEEP_FN void narrow(const Bucket& now, int shift) {
    const u32 size = bins[thread_index()], above = scan.exclusive_sum(size);
    if (above >= now.wanted || above + size < now.wanted) return;
    const u64 high = now.high - (static_cast<u64>(thread_index()) << shift);
    bucket = {high - lesser(high - now.low, (1ull << shift) - 1), high, now.wanted - above, size};
  }

  UPSWEEP_FN void rank(const Bucket& now) {
    const u32 size = lesser(count, few);
    if (thread_index() >= size) return;
    const u64 own = listed[thread_index()];
    u32 above = 0;
    for (u32 other = 0; other < size; ++other) above += listed[other] > own;
    if (above + 1 == now.wanted) bucket = {own, own};
  }
};

} // namespace upsweep
