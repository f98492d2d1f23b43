// A static B+ tree over a haystack, which is its level 0. Each further level holds the last item
// of every full node of the one below.
#pragma once

#include "../arch.cuh"

namespace upsweep {

template <class Item, int NodeBits> struct SearchTree {
  static constexpr int node_size = 1 << NodeBits, most_levels = 32;
  i64 address; // of space for 2 * (n / node_size) + most_levels * node_size items

  template <class Index> UPSWEEP_FN static Index size(int level, Index n) {
    return n >> level * NodeBits;
  }

  // The first level with no full node.
  UPSWEEP_FN static int top_level(i64 n) {
    return (63 - leading_zeros(static_cast<u64>(n | 1))) / NodeBits;
  }

  // A level starts about its own size in, which leaves space for those above, in whole nodes.
  template <class Index> UPSWEEP_FN Item* level(int number, Index n) const {
    const Index nodes_above = (size(number, n) >> NodeBits) + most_levels - number;
    return global_pointer<Item>(address) + nodes_above * node_size;
  }
};

} // namespace upsweep
