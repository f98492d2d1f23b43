// Builds the tree of search/tree.cuh: a thread copies the last item of one node of the haystack
// to every level at which it appears.
#pragma once

#include "../search/tree.cuh"
#include "../views.cuh"

namespace upsweep {

template <class Tuning, class Haystack> struct SearchIndex {
  using Tree = SearchTree<typename Haystack::Item, Tuning::node_bits>;
  struct Shared {};

  Haystack haystack;
  Length extent;
  Tree tree;

  UPSWEEP_FN void run(Shared&) const {
    const i64 n = extent.get();
    i64 rank = static_cast<i64>(block_index()) * Tuning::threads + thread_index() + 1;
    if (rank > Tree::size(1, n)) return;
    const auto item = haystack.load(rank * Tree::node_size - 1);
    UPSWEEP_NO_UNROLL
    for (int level = 1;; ++level, rank /= Tree::node_size) {
      tree.level(level, n)[rank - 1] = item;
      if (rank % Tree::node_size != 0) break;
    }
  }
};

} // namespace upsweep
