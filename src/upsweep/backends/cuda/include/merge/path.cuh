// Merge Path (Odeh, Green, Mwassi, Shmueli and Birk, 2012). A binary search finds how many of the
// first k items of a merge come from each side, so any range of it can be merged independently.
//
// The comparison only ever sees real items. If it is inconsistent, one range may not end where the
// next begins.
#pragma once

#include "../views.cuh"

namespace upsweep {

// A generated comparison of two keys, as one of items that begin with those keys.
template <class Key, class Function> struct ByKey {
  Function function;

  template <class Item> UPSWEEP_FN static Key key_of(const Item& item) {
    if constexpr (is_same<Item, Key>) {
      return item;
    } else {
      Key key;
      copy_front(item, key);
      return key;
    }
  }
  template <class Item, class First, class... Rest>
  UPSWEEP_FN static void copy_front(const Item& item, Record<First, Rest...>& front) {
    front.first = item.first;
    if constexpr (sizeof...(Rest) > 0) copy_front(item.rest, front.rest);
  }
  template <class Item> UPSWEEP_FN bool operator()(const Item& left, const Item& right) const {
    return invoke(function, join(key_of(left), key_of(right))).first;
  }
};

template <class Item> struct InShared {
  const Item* items;
  UPSWEEP_FN Item load(int i) const { return items[i]; }
};

// How many of the first `rank` items of the merge come from `a`, which goes first on ties.
template <class Index, class A, class B, class Less>
UPSWEEP_FN Index taken_from_a(const A& a, Index a_size, const B& b, Index b_size, Index rank,
                              const Less& less) {
  Index low = greater<Index>(0, rank - b_size), high = lesser(rank, a_size);
  while (low < high) {
    const Index middle = (low + high) >> 1;
    const bool b_leads = less(b.load(rank - 1 - middle), a.load(middle));
    low = b_leads ? low : middle + 1;
    high = b_leads ? middle : high;
  }
  return low;
}

// How many items had come from the first side at each end of a thread's range.
struct PathEnds {
  static constexpr int none = -1;
  int start; // or none, if the range follows no other
  int end;
};

// Items `rank` to `rank + N` of the merge of `tile[begin:middle]` and `tile[middle:end]`. Those
// past its end are left meaningless. `tile` has N + 1 spare items after any `end`.
template <int N, class Item, class Less>
UPSWEEP_FN PathEnds serial_merge(const Item* tile, int begin, int middle, int end, int rank,
                                 const Less& less, Item (&merged)[N]) {
  using Side = InShared<Item>;
  const int taken = taken_from_a(Side{tile + begin}, middle - begin, Side{tile + middle},
                                 end - middle, rank, less);
  int a = begin + taken, b = middle + rank - taken;
  Item from_a = tile[a], from_b = tile[b];
  UPSWEEP_UNROLL
  for (int k = 0; k < N; ++k) {
    const bool b_leads = b < end && (a >= middle || less(from_b, from_a));
    merged[k] = b_leads ? from_b : from_a;
    // One load for the whole warp, not one for each side.
    a += !b_leads;
    b += b_leads;
    const Item next = tile[b_leads ? b : a];
    from_a = b_leads ? from_a : next;
    from_b = b_leads ? next : from_b;
  }
  return {0 < rank && rank < end - begin ? taken : PathEnds::none, a - begin};
}

} // namespace upsweep
