// Associative operators, and totals that need no identity.
#pragma once

#include "pack.cuh"

namespace upsweep {

// A generated function of two items' fields, as an operator on the items.
template <class Function> struct OnItems {
  Function function;
  template <class Item> UPSWEEP_FN Item operator()(const Item& left, const Item& right) const {
    return invoke(function, join(left, right));
  }
};

struct Sum {
  template <class T> UPSWEEP_FN T operator()(T left, T right) const { return left + right; }
};
struct BitwiseOr {
  template <class T> UPSWEEP_FN T operator()(T left, T right) const { return left | right; }
};

// Column by column.
template <class Operator, class T, int N>
UPSWEEP_FN Pack<T, N> combined(const Operator& combine, Pack<T, N> left, const Pack<T, N>& right) {
  UPSWEEP_UNROLL
  for (int k = 0; k < N; ++k) left.items[k] = combine(left.items[k], right.items[k]);
  return left;
}

// An optional total, so that an operator needs no identity.
template <class T> struct Total {
  T value;
  bool present;

  template <class Operator> UPSWEEP_FN void append(const Operator& combine, const T& item) {
    value = present ? combine(value, item) : item;
    present = true;
  }
  template <class Operator> UPSWEEP_FN void append(const Operator& combine, const Total& later) {
    if (later.present) append(combine, later.value);
  }
};

} // namespace upsweep
