// Heavy keys, those with very many copies, get buckets of their own and need only the first pass
// (plan.cuh). The idea is that of Dong and others, "Parallel Integer Sort: Theory and Practice".
//
// The sampled range is cut into cells, and each cell's commonest key is heavy. So one lookup tells
// whether a key is heavy, and which heavy keys come before it. The first pass, the split, writes
// their copies where they belong in the output. The last pass puts the light entries in between.
// If the passes use the output as a workspace, the copies wait in scratch, after the light entries.
#pragma once

#include "order.cuh"

namespace upsweep {

// A monotonic map of distances, which are ranks less the plan's base.
struct Cells {
  u64 low;
  u32 shift;

  template <class Word> UPSWEEP_FN u32 of(Word distance) const {
    return lesser<Word>((greater<Word>(distance, low) - Word(low)) >> shift, radix - 1);
  }
};

// Where the two kinds of entry go in the output, by cell.
template <class Offset> struct HeavyPlaces {
  Offset lights_before[radix], copies_before[radix + 1];

  UPSWEEP_FN void copy(const HeavyPlaces<u64>& other) {
    const int cell = thread_index();
    if (cell >= radix) return;
    lights_before[cell] = other.lights_before[cell];
    copies_before[cell + 1] = other.copies_before[cell + 1];
    if (cell == 0) copies_before[0] = 0;
  }

  UPSWEEP_FN Offset copies(int cell) const { return copies_before[cell + 1] - copies_before[cell]; }

  // By position and not by key, so that no two entries collide even if keys have changed.
  UPSWEEP_FN Offset copies_before_light(Offset position) const {
    int cell = 0;
    UPSWEEP_UNROLL
    for (int step = radix / 2; step > 0; step /= 2) {
      if (lights_before[cell + step] <= position) cell += step;
    }
    return copies_before[cell + (lights_before[cell] <= position)];
  }
};

struct HeavyKeys {
  enum Side { below, equal, above, sides };

  u32 are_listed; // by the sample
  u32 are_split;  // unless the histogram meets a stray
  u32 wait_in_scratch;
  Cells cells;
  u64 distances[radix]; // 0 for a cell with no heavy key
  u64 counts[sides][radix];
  HeavyPlaces<u64> places;

  UPSWEEP_FN u64 copies() const { return are_split ? places.copies_before[radix] : 0; }
};

// A block's counts of each cell's keys, in shared memory.
template <class Word> struct HeavyKeyCounts {
  Word distances[radix];
  u32 counts[HeavyKeys::sides][radix];

  // Ends with a barrier.
  UPSWEEP_FN void start(const HeavyKeys& heavy) {
    if (const int cell = thread_index(); cell < radix) {
      distances[cell] = heavy.distances[cell];
      for (auto& side : counts) side[cell] = 0;
    }
    sync_block();
  }

  UPSWEEP_FN void add(const Cells& cells, Word distance, u32 copies = 1) {
    const u32 cell = cells.of(distance);
    const Word heavy = distances[cell];
    atomic_add(&counts[(distance >= heavy) + (distance > heavy)][cell], copies);
  }

  UPSWEEP_FN void publish(HeavyKeys& heavy, int cell) const {
    for (int side = 0; side < HeavyKeys::sides; ++side) {
      if (counts[side][cell]) atomic_add(&heavy.counts[side][cell], u64{counts[side][cell]});
    }
  }
};

} // namespace upsweep
