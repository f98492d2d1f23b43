// A block's items in shared memory, between the coalesced order of global memory and the
// stretch that each thread merges. An odd `Items` keeps the stretches on different banks.
#pragma once

#include "cursors.cuh"
#include "path.cuh"

namespace upsweep {

template <class Item, int Threads, int Items> struct MergeTile {
  static constexpr int size = Threads * Items;
  Item items[size + Items + 1];

  // `load(offset)` gives the item that far past this thread's index.
  template <class Load> UPSWEEP_FN void read(int count, const Load& load) {
    const int first = thread_index();
    if (count == size) {
      Item loaded[Items];
      UPSWEEP_UNROLL
      for (int k = 0; k < Items; ++k) loaded[k] = load(k * Threads);
      UPSWEEP_UNROLL
      for (int k = 0; k < Items; ++k) items[first + k * Threads] = loaded[k];
    } else {
      UPSWEEP_NO_UNROLL
      for (int i = first; i < count; i += Threads) items[i] = load(i - first);
    }
    sync_block();
  }

  UPSWEEP_FN void put(const Item (&stretch)[Items]) {
    const int first = thread_index() * Items;
    UPSWEEP_UNROLL
    for (int k = 0; k < Items; ++k) items[first + k] = stretch[k];
    sync_block();
  }

  // To the items at `resting`, between the passes of a sort; or if that is 0, to `out`.
  template <class Out> UPSWEEP_FN void write(i64 resting, const Out& out, i64 begin, int count) {
    if (resting) {
      write_to(Resting<Item>{resting}, begin, count);
    } else {
      write_to(out, begin, count);
    }
  }

  template <class Out> UPSWEEP_FN void write_to(const Out& out, i64 begin, int count) {
    const int first = thread_index();
    if (count == size) {
      UPSWEEP_UNROLL
      for (int k = 0; k < Items; ++k) {
        out.store(begin + first + k * Threads, items[first + k * Threads]);
      }
    } else {
      UPSWEEP_NO_UNROLL
      for (int i = first; i < count; i += Threads) out.store(begin + i, items[i]);
    }
  }
};

} // namespace upsweep
