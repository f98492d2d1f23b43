// Hash partitioning of a histogram's indices, so that one block can count a whole partition in
// shared memory.
//
// Every tile has a fixed capacity in every partition, so tiles need not communicate. An entry holds
// the index's slot within its partition and, to find first positions, its offset in the tile. Eight
// neighbouring indices, which are one sector of the table, share a partition.
#pragma once

#include "pack.cuh"

namespace upsweep {

constexpr u32 golden = 0x9E3779B9; // spreads neighbouring numbers evenly

template <class Tuning> struct Partitions {
  using Entry = Choose<Tuning::finds_firsts, u32, u16>;
  static constexpr int bits = Tuning::partition_bits, count = 1 << bits;
  static constexpr int unit = 16 / sizeof(Entry), units_each = Tuning::partition_depth / unit;
  static constexpr u32 vacant = 0xffff; // as a slot
  using Unit = Pack<Entry, unit>;

  i64 address; // partition after partition, each sized for `tiles`
  i64 tiles;

  UPSWEEP_FN static u32 skew(u32 high) { return high * golden >> (32 - bits); }
  UPSWEEP_FN static u32 partition_of(u32 index) {
    return (index / 8 + skew(index / 8 >> bits)) % count;
  }
  UPSWEEP_FN static u32 slot_of(u32 index) { return (index / 8 >> bits) * 8 + index % 8; }
  UPSWEEP_FN static u32 index_of(u32 partition, u32 slot) {
    return (slot / 8 << bits | (partition - skew(slot / 8)) % count) * 8 + slot % 8;
  }

  UPSWEEP_FN Entry* at(u32 partition, u32 unit_number) const {
    return global_pointer<Entry>(address) +
           (partition * u32(tiles) * units_each + unit_number) * unit;
  }
};

// The tables of a histogram, in global memory.
template <class Tuning, class Count> struct HistogramTables {
  i64 counts_address;
  i64 firsts_address;

  UPSWEEP_FN void add(i64 index, Count count, Count first) const {
    global_add(global_pointer<Count>(counts_address) + index, count);
    if constexpr (Tuning::finds_firsts) {
      global_min(global_pointer<Count>(firsts_address) + index, first);
    }
  }
};

} // namespace upsweep
