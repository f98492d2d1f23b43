// Strays are keys outside the window that the sample chose (plan.cuh), such as a sentinel among
// small ids. One of them would make every higher digit vary, and each digit costs a pass.
//
// So the histogram lists them, and if they are few it ranks them and sets them aside. The first
// pass skips their positions, and after the last they are copied to the two ends of the output.
#pragma once

#include "entries.cuh"

namespace upsweep {

struct Strays {
  static constexpr int capacity = radix; // a thread for each

  // In any order.
  u64 ranks[capacity];
  i64 positions[capacity], destinations[capacity];

  // In the input's order: how many other entries come before each.
  i64 others_before[capacity];

  // The input's position of entry `index`, when `count` strays are skipped.
  UPSWEEP_FN i64 position_of(i64 index, int count) const {
    int skipped = 0;
    while (skipped < count) {
      const int middle = (skipped + count) / 2;
      if (others_before[middle] <= index) {
        skipped = middle + 1;
      } else {
        count = middle;
      }
    }
    return index + skipped;
  }
};

// A block's own list, in shared memory. It keeps counting once it is full.
template <class Word> struct StrayList {
  Word ranks[Strays::capacity];
  i64 positions[Strays::capacity];
  u32 count;

  UPSWEEP_FN void add(Word rank, i64 position) {
    const u32 slot = atomic_add(&count, 1u);
    if (slot < Strays::capacity) ranks[slot] = rank, positions[slot] = position;
  }

  // Appends them to `all`, whose `total` passes its capacity if any is lost.
  UPSWEEP_FN void publish(Strays& all, u32* total) const {
    const int thread = thread_index();
    if (count > Strays::capacity) {
      if (thread == 0) atomic_add(total, Strays::capacity + 1u);
    } else if (thread < count) {
      const u32 slot = atomic_add(total, 1u);
      if (slot >= Strays::capacity) return;
      all.ranks[slot] = ranks[thread];
      all.positions[slot] = positions[thread];
    }
  }

  // A rank sort of all `total` strays among `n` entries. Those below `base` go first, the others
  // last.
  UPSWEEP_FN void place(Strays& all, int total, Word base, i64 n) {
    const int thread = thread_index();
    if (thread < total)
      ranks[thread] = all.ranks[thread], positions[thread] = all.positions[thread];
    sync_block();
    if (thread >= total) return;
    const Word rank = ranks[thread];
    const i64 position = positions[thread];
    int earlier = 0, lower = 0;
    for (int other = 0; other < total; ++other) {
      const bool is_earlier = positions[other] < position;
      earlier += is_earlier;
      lower += ranks[other] < rank || (ranks[other] == rank && is_earlier);
    }
    all.destinations[thread] = rank < base ? lower : n - total + lower;
    all.others_before[earlier] = position - earlier;
  }
};

} // namespace upsweep
