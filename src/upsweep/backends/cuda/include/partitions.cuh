// Indices dealt into piles, so that one block can count all of a pile on chip.
//
// A tile of indices has the same room in every pile, so nobody needs to know how full the others
// are. An entry is an index's place among those of its pile and, to find firsts, its offset in the
// tile. Eight neighbouring indices, one sector of the table, share a pile.
#pragma once

#include "pack.cuh"

namespace upsweep {

constexpr u32 golden = 0x9E3779B9; // spreads neighbouring numbers evenly

template <class Tuning> struct Piles {
  using Entry = Choose<Tuning::finds_firsts, u32, u16>;
  static constexpr int bits = Tuning::pile_bits, count = 1 << bits;
  static constexpr int unit = 16 / sizeof(Entry), units_each = Tuning::pile_depth / unit;
  static constexpr u32 vacant = 0xffff; // as a place
  using Unit = Pack<Entry, unit>;

  i64 address; // pile after pile, each with room for `tiles`
  i64 tiles;

  UPSWEEP_FN static u32 skew(u32 high) { return high * golden >> (32 - bits); }
  UPSWEEP_FN static u32 pile_of(u32 index) { return (index / 8 + skew(index / 8 >> bits)) % count; }
  UPSWEEP_FN static u32 place_of(u32 index) { return (index / 8 >> bits) * 8 + index % 8; }
  UPSWEEP_FN static u32 index_of(u32 pile, u32 place) {
    return (place / 8 << bits | (pile - skew(place / 8)) % count) * 8 + place % 8;
  }

  UPSWEEP_FN Entry* at(u32 pile, u32 unit_number) const {
    return global_pointer<Entry>(address) + (pile * u32(tiles) * units_each + unit_number) * unit;
  }
};

// The tables of a histogram, in global memory.
template <class Tuning, class Count> struct TallyTables {
  i64 counts_address;
  i64 firsts_address;

  UPSWEEP_FN void add(i64 index, Count count, Count first) const {
    atomic_add(global_pointer<Count>(counts_address) + index, count);
    if constexpr (Tuning::finds_firsts) {
      atomic_min(global_pointer<Count>(firsts_address) + index, first);
    }
  }
};

} // namespace upsweep
