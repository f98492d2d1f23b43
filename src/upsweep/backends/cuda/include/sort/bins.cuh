// Two monotonic maps from the entries of a tile of runs (runs.cuh) to `Count` bins.
//
// `of` takes an entry's rank and its slot in the tile. `opaque_copy` gives the same map, but makes
// the compiler compute each bin again instead of keeping it in a register. If the runs are out of
// order, so that the bins would be too, `holds` is false for some thread's entry.
#pragma once

#include "../block/scan.cuh"
#include "entries.cuh"

namespace upsweep {

// Cuts the tile's range of ranks into equal parts. That is cheap, and suits evenly spread keys.
template <class Order, int Count> struct BinsByValue {
  using Word = typename Order::Word;
  Word low, span;
  int shift;
  u32 scale;

  template <class Source> UPSWEEP_FN BinsByValue(const Source& source, int count, int cut) {
    const Word low_bits = (Word(1) << cut) - 1;
    low = Order::rank(source.load(0).word) & ~low_bits;
    const Word high = greater(Order::rank(source.load(count - 1).word), low) | low_bits;
    span = high - low;
    shift = leading_zeros(span);
    // Rounding the scale down by one makes up for the error of the division.
    scale = static_cast<u32>(Count * 4294967296.0f / (normalized(high) + 1.0f)) - 1;
  }

  UPSWEEP_FN u32 normalized(Word rank) const { return (rank - low) << shift >> (Order::bits - 32); }
  UPSWEEP_FN bool holds(Word rank) const { return rank - low <= span; }
  UPSWEEP_FN u32 of(Word rank, u32) const { return multiply_high(normalized(rank), scale); }

  UPSWEEP_FN BinsByValue opaque_copy() const {
    BinsByValue same = *this;
    same.scale = opaque(scale);
    return same;
  }
};

// Gives each run bins in proportion to its length, so that gaps between runs cost nothing. Keys
// made of several fields have such gaps, and so do keys with outliers.
template <class Order, int Count, int Threads, int Items> struct BinsByRun {
  using Word = typename Order::Word;
  static constexpr int rows = Threads * Items / warp_size;
  static_assert(rows <= Threads && Count < 1 << 16);

  // 32 adjacent slots.
  struct alignas(8) Row {
    u32 heads;      // a bit for each that starts a run
    u16 begin, end; // the nearest heads before and after the row
  };
  struct Shared {
    Row table[rows];
    bool unsorted[rows];
    BlockScan<u32, Threads> block;
  };

  const Row* table;
  int shift;
  u32 scale;
  bool runs_are_sorted; // thread r checks row r

  // The whole block makes it. It contains barriers, and one must follow before it is used.
  template <class Source>
  UPSWEEP_FN BinsByRun(Shared& shared, const Source& source, int count, int cut)
      : table(shared.table), shift(Order::bits - cut), scale((u32{Count} << 16) / count) {
    const auto rank = [&](int slot) {
      return Order::rank(source.load(greater(0, lesser(slot, count - 1))).word);
    };
    const int thread = thread_index();
    UPSWEEP_UNROLL
    for (int k = 0; k < Items; ++k) {
      const int slot = k * Threads + thread;
      const Word own = rank(slot) >> cut, before = rank(slot - 1) >> cut;
      const u32 heads = ballot(own != before);
      const bool unsorted = ballot(own < before) != 0;
      if (lane_index() == 0) {
        shared.table[slot / warp_size].heads = heads;
        shared.unsorted[slot / warp_size] = unsorted;
      }
    }
    sync_block();

    // One scan runs both ways: the high half forwards, and the low half from the tile's end.
    const int row = lesser(thread, rows - 1), mirrored = rows - 1 - row;
    runs_are_sorted = !shared.unsorted[row];
    const u32 heads = table[row].heads, mirrored_heads = table[mirrored].heads;
    const u32 last = heads ? row * warp_size + highest(heads) : 0;
    const u32 first = mirrored_heads ? count - mirrored * warp_size - lowest(mirrored_heads) : 0;
    const auto farthest = [](u32 a, u32 b) {
      return greater(a >> 16, b >> 16) << 16 | greater(a & 0xffff, b & 0xffff);
    };
    const auto before = shared.block.scan(last << 16 | first, farthest).before;
    const u32 nearest = before.present ? before.value : 0;
    if (thread < rows) {
      shared.table[row].begin = nearest >> 16;
      shared.table[mirrored].end = count - (nearest & 0xffff);
    }
  }

  UPSWEEP_FN static int highest(u32 bits) { return 31 - leading_zeros(bits); }
  UPSWEEP_FN static int lowest(u32 bits) { return highest(bits & -bits); }

  UPSWEEP_FN bool holds(Word) const { return runs_are_sorted; }
  UPSWEEP_FN u32 of(Word rank, u32 slot) const {
    const Row row = read_pack<1>(table + slot / warp_size).items[0];
    const u32 first = slot & -warp_size, later = ~1u << slot % warp_size;
    const u32 begin = row.heads & ~later ? first + highest(row.heads & ~later) : row.begin;
    const u32 end = row.heads & later ? first + lowest(row.heads & later) : row.end;
    const u32 fraction = rank << shift >> (Order::bits - 16);
    return multiply_high((begin << 16) + (end - begin) * fraction, scale);
  }

  UPSWEEP_FN BinsByRun opaque_copy() const {
    BinsByRun same = *this;
    same.shift = opaque(shift);
    same.scale = opaque(scale);
    return same;
  }
};

} // namespace upsweep
