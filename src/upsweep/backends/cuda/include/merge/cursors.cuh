// Views from some position on. Those of plain memory work out their address once, so that each
// access adds only a constant. Left to itself, the compiler repeats the sum under every condition.
#pragma once

#include "../views.cuh"

namespace upsweep {

// Whole items side by side in global memory, between the passes of a sort.
template <class Item> struct Resting {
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

UPSWEEP_FN i64 settled(i64 number) {
  return static_cast<u64>(opaque(static_cast<u32>(number >> 32))) << 32 |
         opaque(static_cast<u32>(number));
}

template <class View> UPSWEEP_FN Cursor<View> cursor(const View& view, i64 begin) {
  return {view, settled(begin)};
}
template <class Item> UPSWEEP_FN Resting<Item> cursor(const Resting<Item>& view, i64 begin) {
  return {settled(view.address + begin * sizeof(Item))};
}
template <class T, bool Aligned>
UPSWEEP_FN Dense<T, false> cursor(const Dense<T, Aligned>& view, i64 begin) {
  return {settled(view.address + begin * sizeof(T))};
}
template <class Left, class Right>
UPSWEEP_FN auto cursor(const Zipped<Left, Right>& view, i64 begin) {
  const auto left = cursor(view.left, begin);
  const auto right = cursor(view.right, begin);
  return Zipped<decltype(left), decltype(right)>{left, right};
}

} // namespace upsweep
