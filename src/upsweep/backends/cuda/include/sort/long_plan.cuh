// Segmented Onesweep, for segments too long for shared memory. One LSD radix sort does them all:
//
//   list       cuts every long segment into tiles, none of which crosses into another segment
//   histogram  counts every digit of each segment, and notes the bits that vary within any
//   pass       partitions each segment stably by each digit that varies, lowest first
//
// Invariants:
// - A segment's tiles are listed together and in order. The order of segments affects no result.
// - A segment uses only the bytes of its own positions, in scratch and in the output.
#pragma once

#include "entries.cuh"
#include "progress.cuh"

namespace upsweep {

struct alignas(16) LongTile {
  i64 segment_start, segment_size;
  i64 offset; // within the segment
  u32 count;
  u32 segment; // among the long ones
};

template <class Tuning> struct LongPlan {
  using Count = Unsigned<Tuning::offset_bytes>;

  // Zeroed by the list if that has one block, and else by the host.
  struct Totals {
    u64 listed; // the segments, above the tiles
    u32 varying[2];
    PassCounters passes;
  };
  static_assert(sizeof(Totals) <= Tuning::totals_bytes && sizeof(LongTile) == Tuning::tile_bytes);

  i64 totals_address, tiles_address, counts_address, status_address;

  UPSWEEP_FN Totals& totals() const { return *global_pointer<Totals>(totals_address); }
  UPSWEEP_FN u32 tile_count() const { return totals().listed; }
  UPSWEEP_FN LongTile& tile(u32 number) const {
    return global_pointer<LongTile>(tiles_address)[number];
  }
  UPSWEEP_FN Count* counts(i64 segment, int digit) const {
    return global_pointer<Count>(counts_address) + (segment * Tuning::digits + digit) * radix;
  }

  // A bit for each digit that needs a pass. Even if all keys are equal, one must copy them.
  UPSWEEP_FN u32 digits_to_sort() const {
    u32 digits = 0;
    UPSWEEP_UNROLL
    for (int digit = 0; digit < Tuning::digits; ++digit) {
      digits |= (digit_at(totals().varying[digit / 4], digit % 4 * digit_bits) != 0) << digit;
    }
    return digits | (digits == 0);
  }
};

} // namespace upsweep
