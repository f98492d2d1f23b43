// Block-wide merge in shared memory. The tile is loaded and stored in coalesced order, and each
// thread merges a range of adjacent items. An odd `Items` avoids bank conflicts.
#pragma once

#include "../warp/exchange.cuh"
#include "cursors.cuh"
#include "path.cuh"

namespace upsweep {

template <class Item, int Threads, int Items> struct MergeTile {
  static constexpr int size = Threads * Items, warps = Threads / warp_size;
  static constexpr int batch = lesser(Items, 8), mismatched = -2;
  Item items[size + Items + 1];
  int warp_starts[warps], warp_ends[warps];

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
      for (int i = first; i < count; i += batch * Threads) {
        Item loaded[batch];
        UPSWEEP_UNROLL
        for (int k = 0; k < batch; ++k) {
          loaded[k] = load((i + k * Threads < count ? i + k * Threads : i) - first);
        }
        UPSWEEP_UNROLL
        for (int k = 0; k < batch; ++k) {
          if (i + k * Threads < count) items[i + k * Threads] = loaded[k];
        }
      }
    }
    sync_block();
  }

  // Merges `items[begin:middle]` with `items[middle:end]`, of which this thread makes its own
  // range. If any two ranges do not meet, all is left as it was, so no item is lost.
  // If it `Checks`, a mismatched or unsorted merge returns false to at least one thread.
  template <bool Checks = false, class Less>
  UPSWEEP_FN bool merge(int begin, int middle, int end, const Less& less) {
    const int first = thread_index() * Items, lane = lane_index();
    Item merged[Items];
    const PathEnds ends =
        serial_merge(items, begin, middle, end, lesser(first, end) - begin, less, merged);
    const bool is_mismatched = ballot(!meet(shuffle_up(ends.end, 1), ends.start) && lane > 0);
    if (lane == 0) warp_starts[warp_index()] = is_mismatched ? mismatched : ends.start;
    if (lane == warp_size - 1) warp_ends[warp_index()] = ends.end;
    sync_block();

    const int warp = lane % warps;
    bool is_valid = !ballot(!meet(warp_ends[(warp + warps - 1) % warps], warp_starts[warp]));
    if (is_valid) {
      UPSWEEP_UNROLL
      for (int k = 0; k < Items; ++k) items[first + k] = merged[k];
    }
    const bool is_whole = first + Items <= end;
    if (Checks && is_whole) {
      UPSWEEP_UNROLL
      for (int k = 1; k < Items; ++k) is_valid &= !less(merged[k], merged[k - 1]);
    }
    sync_block();
    if constexpr (Checks) {
      UPSWEEP_NO_UNROLL
      for (int i = greater(first, begin + 1); i < (is_whole ? first + 1 : end); ++i) {
        is_valid &= !less(items[i], items[i - 1]);
      }
    }
    return is_valid;
  }

  UPSWEEP_FN static bool meet(int end, int start) {
    return start == PathEnds::none || start == end;
  }

  // To the items at `temp`, between the passes of a sort; or if that is 0, to `out`.
  template <class Out> UPSWEEP_FN void write(i64 temp, const Out& out, i64 begin, int count) {
    if (temp) {
      write_to(TempItems<Item>{temp}, begin, count);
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
