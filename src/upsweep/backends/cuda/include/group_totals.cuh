// Where the chunks of kernels/few_groups.cuh leave their totals: each in its row of a matrix, whose
// columns are the slots of a hash table of all the keys.
#pragma once

#include "hash_table.cuh"
#include "warp/scan.cuh"

namespace upsweep {

template <class Tuning, class Key, class Item> struct GroupTotals {
  static constexpr u32 most = Tuning::most_keys, columns = 2 * most + 1;

  // In scratch memory. The rows follow it.
  struct List {
    u64 keys[most];
    u32 slots[most];
  };

  HashTable table;
  u32& count; // zero at first; above `most` if the keys are too many
  List& list;

  UPSWEEP_FN Item* row(u32 chunk) const {
    return reinterpret_cast<Item*>(&list + 1) + chunk * columns;
  }

  // Any column, once the keys are too many.
  UPSWEEP_FN u32 column_of(u64 key) const {
    const auto claim = table.claim(key, [&] { return load_relaxed(&count) > most; });
    if (const u32 number = claim.is_new ? atomic_add(&count, 1u) : most; number < most) {
      list.keys[number] = key;
      list.slots[number] = claim.slot;
    }
    return claim.slot;
  }

  // For a warp: a listed key's total over the rows, in order. It is in lane 0.
  template <class Operator>
  UPSWEEP_FN Item total_of(u32 number, int rows, const Operator& combine) const {
    const u32 slot = list.slots[number];
    const int each = divide_up(rows, warp_size), first = lesser(lane_index() * each, rows - 1);
    Item total = row(first)[slot];
    for (int chunk = first + 1; chunk < lesser(first + each, rows); ++chunk) {
      total = combine(total, row(chunk)[slot]);
    }
    return warp_reduce(total, combine, divide_up(rows, each));
  }

  // Likewise, how many of the listed keys are less.
  UPSWEEP_FN int rank_of(Key key, u32 listed) const {
    int rank = 0;
    for (u32 i = lane_index(); i < listed; i += warp_size) rank += Key(list.keys[i]) < key;
    return warp_reduce(rank, Sum{});
  }
};

} // namespace upsweep
