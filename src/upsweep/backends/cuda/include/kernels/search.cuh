// Vectorised lower bound: counts, for each needle, the leading items of a haystack that precede it.
//
// A thread takes one needle. Without a tree it does a binary search, whose last steps each fetch a
// sector for one item. With a static B+ tree (search/tree.cuh) it reads a whole node at each level.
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
  using Index = Unsigned<Tuning::index_bytes>; // holds twice the haystack's length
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
      out.store(i, {i64(bisect(needle, range.first, greater(range.rest.first, 0ll)))});
    } else {
      const i64 n = extent.get();
      out.store(i, {i64(tree.address ? descend(needle, n) : bisect(needle, 0, n))});
    }
  }

  UPSWEEP_FN bool is_before(const Item& item, const Needle& needle) const {
    return invoke(before, join(item, needle)).first;
  }

  UPSWEEP_FN Index bisect(const Needle& needle, i64 begin, Index count) const {
    Index low = 0, high = count;
    while (low < high) {
      const Index middle = (low + high) >> 1;
      const bool is_passed = is_before(haystack.load(begin + middle), needle);
      low = is_passed ? middle + 1 : low;
      high = is_passed ? high : middle;
    }
    return low;
  }

  UPSWEEP_FN Index descend(const Needle& needle, Index n) const {
    Index first = 0;
    UPSWEEP_NO_UNROLL
    for (int level = Tree::top_level(n); level > 0; --level) {
      const auto node = read_pack<node_size>(tree.level(level, n) + first);
      first = (first + count_before(node, Tree::size(level, n) - first, needle)) * node_size;
    }
    if (first + node_size > n) return first + bisect(needle, first, n - first);
    return first + count_before(load_pack<node_size>(haystack, first), node_size, needle);
  }

  // Searches a node in registers. The level above has already answered for its last item.
  template <int Size>
  UPSWEEP_FN int count_before(const Pack<Item, Size>& node, Index real,
                              const Needle& needle) const {
    constexpr int half = Size / 2;
    const bool is_passed = real >= half && is_before(node.items[half - 1], needle);
    if constexpr (half == 1) {
      return is_passed;
    } else {
      Pack<Item, half> rest{};
      UPSWEEP_UNROLL
      for (int k = 0; k < half - 1; ++k) {
        const Item lower = node.items[k], upper = node.items[half + k];
        rest.items[k] = is_passed ? upper : lower;
      }
      const int passed = is_passed ? half : 0;
      return passed + count_before(rest, real - passed, needle);
    }
  }
};

} // namespace upsweep
