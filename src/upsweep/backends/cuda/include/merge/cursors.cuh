// Cursors: views from some position on. One over plain memory computes its address once, so each
// access adds only a constant. The compiler would otherwise repeat the sum under every condition.
#pragma once

#include "../views.cuh"

namespace upsweep {

// An array of whole items in global memory, between the passes of a sort.
template <class Item> struct TempItems {
  i64 address;
  UPSWEEP_FN Item load(i64 i) const { return global_pointer<Item>(address)[i]; }
  UPSWEEP_FN void store(i64 i, const Item& item) const { global_pointer<Item>(address)[i] = item; }
};

template <class View> struct Cursor {
  using Item = typename View::Item;
  View view;
  i64 begin;
  UPSWEEP_FN auto load(i64 i) const { return view.load(begin + i); }
};

UPSWEEP_FN i64 opaque_64(i64 number) {
  return static_cast<u64>(opaque(static_cast<u32>(number >> 32))) << 32 |
         opaque(static_cast<u32>(number));
}

template <class View> UPSWEEP_FN Cursor<View> cursor(const View& view, i64 begin) {
  return {view, opaque_64(begin)};
}
template <class Item> UPSWEEP_FN TempItems<Item> cursor(const TempItems<Item>& view, i64 begin) {
  return {opaque_64(view.address + begin * sizeof(Item))};
}
template <class T, bool Aligned>
UPSWEEP_FN Dense<T, false> cursor(const Dense<T, Aligned>& view, i64 begin) {
  return {opaque_64(view.address + begin * sizeof(T))};
}
template <class Left, class Right>
UPSWEEP_FN auto cursor(const Zipped<Left, Right>& view, i64 begin) {
  const auto left = cursor(view.left, begin);
  const auto right = cursor(view.right, begin);
  return Zipped<decltype(left), decltype(right)>{left, right};
}

} // namespace upsweep
