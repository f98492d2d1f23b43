// Counts, for each needle, the leading items of a haystack that come before it.
//
// A thread takes one needle. Without a tree it bisects, and each of its last steps fetches a
// sector for one item. With one (search/tree.cuh) it reads a whole node at each level.
// Whatever `before` answers, a count never exceeds the length.
#pragma once

#include "../search/tree.cuh"
#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Haystack, class Needles, class Ranges, class Before, class Out>
struct Search {
  using Item = typename Haystack::Item;
  using Needle = typename Needles::Item;
  using Tree = SearchTree<Item, Tuning::node_bits>;
  static constexpr int node_size = Tree::node_size;
  struct Shared {};

  Haystack haystack;
  Needles needles;
  Ranges ranges;
  Before before;
  Out out;
  Length extent;
  Length length;
  Tree tree; // at address 0 if there is none

  UPSWEEP_FN void run(Shared&) const {
    const i64 i = static_cast<i64>(block_index()) * Tuning::threads + thread_index();
    if (i >= length.get()) return;
    const Needle needle = needles.load(i);
    if constexpr (is_given<Ranges>) {
      const auto range = ranges.load(i);
      out.store(i, {bisect(needle, range.first, range.rest.first)});
    } else {
      const i64 n = extent.get();
      out.store(i, {tree.address ? descend(needle, n) : bisect(needle, 0, n)});
    }
  }

  UPSWEEP_FN bool is_before(const Item& item, const Needle& needle) const {
    return spread(before, join(item, needle)).first;
  }

  UPSWEEP_FN i64 bisect(const Needle& needle, i64 begin, i64 count) const {
    i64 low = 0, high = count;
    while (low < high) {
      const i64 middle = (low + high) >> 1;
      const bool is_passed = is_before(haystack.load(begin + middle), needle);
      low = is_passed ? middle + 1 : low;
      high = is_passed ? high : middle;
    }
    return low;
  }

  UPSWEEP_FN i64 descend(const Needle& needle, i64 n) const {
    i64 passed = 0;
    UPSWEEP_NO_UNROLL
    for (int level = Tree::top_level(n); level > 0; --level) {
      const i64 first = passed * node_size;
      const auto node = read_pack<node_size>(tree.level(level, n) + first);
      const int real = lesser<i64>(Tree::size(level, n) - first, node_size);
      passed = first + count_before(node, real, needle);
    }
    const i64 first = passed * node_size;
    if (first + node_size > n) return first + bisect(needle, first, n - first);
    return first + count_before(load_pack<node_size>(haystack, first), node_size, needle);
  }

  // The level above has already answered for the last item of a node.
  UPSWEEP_FN int count_before(const Pack<Item, node_size>& node, int real,
                              const Needle& needle) const {
    int count = 0;
    UPSWEEP_UNROLL
    for (int k = 0; k < node_size - 1; ++k) count += k < real && is_before(node.items[k], needle);
    return count;
  }
};

} // namespace upsweep
