// Numbers the distinct keys that a block meets: 0, 1, 2 and so on, in no fixed order.
//
// Warps look keys up at their own pace. One that misses calls a meeting, at which the block adds
// the missing keys. So nothing is written while it may be read.
#pragma once

#include "../hash_table.cuh"
#include "../warp/exchange.cuh"

namespace upsweep {

template <class Tuning, class Key> struct Dictionary {
  static constexpr int most = Tuning::most_keys, bits = Tuning::index_bits;
  static constexpr u32 taken = 1 << 15;

  Key keys[most];
  union {
    u16 index[1 << bits];       // `taken` and a key's number; 0 if the slot is free
    u32 pairs[1 << (bits - 1)]; // for atomics
  };
  u32 count;  // above `most` if they did not fit; nothing can then be looked up
  u32 called; // the number of the last meeting called

  // Thread 0 gives the key that is to be number 0.
  UPSWEEP_FN void start_with(Key key) {
    for (u32 i = thread_index(); i < 1 << (bits - 1); i += Tuning::threads) pairs[i] = 0;
    sync_block();
    if (thread_index() == 0) {
      index[Probing{bits}.first(key)] = taken;
      keys[0] = key, count = 1, called = 0;
    }
    sync_block();
  }

  // Each key's number, or the complement of the free slot that it would take.
  template <int N> UPSWEEP_FN Pack<int, N> find(const Pack<Key, N>& sought, i64 seed) const {
    const Probing probing{bits, seed};
    Pack<int, N> found;
    u32 entries[N];
    Key there[N];
    UPSWEEP_UNROLL
    for (int k = 0; k < N; ++k) { // a free slot leads to key 0, which needs no test of its own
      entries[k] = index[probing.first(sought.items[k])];
      there[k] = keys[found.items[k] = entries[k] % most];
    }
    UPSWEEP_UNROLL
    for (int k = 0; k < N; ++k) {
      const Key key = sought.items[k];
      if (there[k] == key) continue;
      u32 slot = probing.first(key), entry = entries[k];
      for (const u32 step = probing.step(key); entry;) {
        entry = index[slot = probing.next(slot, step)];
        if (keys[entry % most] == key) break;
      }
      found.items[k] = entry ? entry % most : ~slot;
    }
    return found;
  }

  template <int N> UPSWEEP_FN static bool any_missing(const Pack<int, N>& found) {
    int all = 0;
    UPSWEEP_UNROLL
    for (const int number : found.items) all |= number;
    return all < 0;
  }

  // Whether this warp should go to meeting number `meeting`, which counts from 1.
  template <int N> UPSWEEP_FN bool is_due(u32 meeting, const Pack<int, N>& found) {
    return ballot(any_missing(found) || (lane_index() == 0 && atomic_or(&called, 0) == meeting));
  }

  // All threads come. It returns false if none missed a key, or if the keys do not fit.
  // Of several keys that want one slot, one gets it, and the others will be missed again.
  template <int N>
  UPSWEEP_FN bool meet(u32 meeting, const Pack<Key, N>& sought, const Pack<int, N>& found) {
    if (ballot(any_missing(found)) && lane_index() == 0) atomic_max(&called, meeting);
    sync_block();
    const bool is_called = called == meeting;
    UPSWEEP_UNROLL
    for (int k = 0; k < N; ++k) {
      if (found.items[k] >= 0) continue;
      const u32 slot = ~found.items[k], shift = slot % 2 * 16;
      if (atomic_or(&pairs[slot / 2], taken << shift) >> shift & taken) continue;
      const u32 number = atomic_add(&count, 1u);
      if (number >= most) continue;
      keys[number] = sought.items[k];
      atomic_or(&pairs[slot / 2], number << shift);
    }
    sync_block();
    return is_called && count <= most;
  }
};

} // namespace upsweep
