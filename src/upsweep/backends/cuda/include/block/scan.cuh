// Block-wide scan and reduction, built on those of a warp. All threads call them, and a barrier
// must come between two uses of the same storage.
#pragma once

#include "../warp/scan.cuh"

namespace upsweep {

template <class T, int Threads> struct BlockScan {
  static constexpr int warps = Threads / warp_size;
  T warp_totals[warps];

  struct Result {
    Total<T> before; // the items of lower threads
    T total;         // meaningful only if every thread holds an item
  };

  // The first `threads` threads hold items. They and the next one learn what is before them.
  template <class Operator>
  UPSWEEP_FN Result scan(const T& item, const Operator& combine, int threads = Threads) {
    const int warp = warp_index(), lane = lane_index();
    const T through_lane = warp_inclusive_scan(item, combine, threads - warp * warp_size);
    if (lane == warp_size - 1) warp_totals[warp] = through_lane;
    sync_block();

    const T through_warp =
        warp_inclusive_scan(warp_totals[lane % warps], combine, threads / warp_size);
    Total<T> before{shuffle(through_warp, greater(warp - 1, 0)), warp > 0};
    const T lower = shuffle_up(through_lane, 1);
    if (lane > 0 && thread_index() <= threads) before.append(combine, lower);
    return {before, shuffle(through_warp, warps - 1)};
  }

  UPSWEEP_FN T exclusive_sum(T item) {
    const Total<T> before = scan(item, Sum{}).before;
    return before.present ? before.value : 0;
  }

  // The total of every thread's item, in every thread.
  template <class Operator> UPSWEEP_FN T reduce(const T& item, const Operator& combine) {
    const T warp_total = warp_reduce(item, combine);
    if (lane_index() == 0) warp_totals[warp_index()] = warp_total;
    sync_block();
    return shuffle(warp_reduce(warp_totals[lane_index() % warps], combine, warps), 0);
  }
};

// Whether this is the last block of the grid to get here. If so, it may read all that the others
// wrote before they did. `arrivals` starts at zero, and `verdict` is in shared memory.
UPSWEEP_FN bool arrives_last(u32* arrivals, bool& verdict) {
  fence_device();
  sync_block();
  if (thread_index() == 0) verdict = atomic_add(arrivals, 1u) == block_count() - 1;
  sync_block();
  fence_device();
  return verdict;
}

} // namespace upsweep
