// Readers and writers: the only way a kernel reaches its caller's data. Each mirrors a form of
// ir/forms.py, and is an aggregate of that form's slots.
//
// A view has `load(i)`, `store(i, item)` or both. One that gains from moving several items at once
// (see view_packs.cuh) says how many in `best_load` and `best_store`.
#pragma once

#include "arch.cuh"

namespace upsweep {

template <class View, class = const int> constexpr int load_width = 1;
template <class View> constexpr int load_width<View, decltype(View::best_load)> = View::best_load;
template <class View, class = const int> constexpr int store_width = 1;
template <class View>
constexpr int store_width<View, decltype(View::best_store)> = View::best_store;

// In memory a bool is a byte, and any but zero is true.
template <class T> using InMemory = Choose<is_same<T, bool>, u8, T>;

// Only used in decltype.
template <class T> __device__ T some();

template <class T, bool Aligned> struct Dense {
  using Item = Record<T>;
  static constexpr int best_load = Aligned ? 16 / sizeof(T) : 1;
  static constexpr int best_store = best_load;
  i64 address;

  UPSWEEP_FN InMemory<T>* at(i64 i) const { return global_pointer<InMemory<T>>(address) + i; }
  UPSWEEP_FN Item load(i64 i) const { return {static_cast<T>(*at(i))}; }
  UPSWEEP_FN void store(i64 i, Item item) const { *at(i) = item.first; }
};

template <class T, int Rank> struct Strided {
  using Item = Record<T>;
  i64 address;
  i64 axes[2 * Rank - 1]; // extent and stride of each, last first; the first has only a stride

  template <int Axis = 0> UPSWEEP_FN i64 offset_of(u64 i) const {
    if constexpr (Axis == Rank - 1) {
      return i * axes[2 * Axis];
    } else {
      const u64 outer = i / axes[2 * Axis];
      return (i - outer * axes[2 * Axis]) * axes[2 * Axis + 1] + offset_of<Axis + 1>(outer);
    }
  }
  UPSWEEP_FN InMemory<T>* at(i64 i) const {
    return global_pointer<InMemory<T>>(address + offset_of(i));
  }
  UPSWEEP_FN Item load(i64 i) const { return {static_cast<T>(*at(i))}; }
  UPSWEEP_FN void store(i64 i, Item item) const { *at(i) = item.first; }
};

template <class T> struct Positions {
  using Item = Record<T>;
  UPSWEEP_FN Item load(i64 i) const { return {static_cast<T>(i)}; }
};

template <class T> struct Constant {
  using Item = Record<T>;
  i64 bits;
  UPSWEEP_FN Item load(i64) const { return {from_slot<T>(bits)}; }
};

// Three or more parts are zipped by nesting to the right.
template <class Left, class Right> struct Zipped {
  using LeftItem = typename Left::Item;
  using RightItem = typename Right::Item;
  using Item = decltype(join(some<LeftItem>(), some<RightItem>()));
  // A pack that is too long costs a load little, but makes a store write partial sectors.
  static constexpr int best_load = greater(load_width<Left>, load_width<Right>);
  static constexpr int best_store = lesser(store_width<Left>, store_width<Right>);
  Left left;
  Right right;

  UPSWEEP_FN Item load(i64 i) const { return join(left.load(i), right.load(i)); }
  UPSWEEP_FN void store(i64 i, const Item& item) const {
    LeftItem left_item;
    RightItem right_item;
    split(item, left_item, right_item);
    left.store(i, left_item);
    right.store(i, right_item);
  }
};

template <class Function, class Source> struct Mapped {
  using Item = decltype(invoke(some<Function>(), some<typename Source::Item>()));
  static constexpr int best_load = load_width<Source>;
  Function function;
  Source source;

  UPSWEEP_FN Item load(i64 i) const { return invoke(function, source.load(i)); }
};

template <class Source, class Indices> struct Gathered {
  using Item = typename Source::Item;
  Source source;
  Indices indices;

  UPSWEEP_FN Item load(i64 i) const {
    const i64 index = indices.load(i).first;
    return index < 0 ? Item{} : source.load(index);
  }
  UPSWEEP_FN void store(i64 i, const Item& item) const {
    const i64 index = indices.load(i).first;
    if (index >= 0) source.store(index, item);
  }
};

template <int Step, class Source, class Indices> struct Neighbouring {
  using Item = typename Source::Item;
  Source source;
  Indices indices;

  UPSWEEP_FN Item load(i64 i) const { return Gathered<Source, Indices>{source, indices}.load(i); }
};

// Divides positions by a number that the host knew; see ir/access.py.
struct Divisor {
  i64 value, multiplier, shift;

  UPSWEEP_FN i64 quotient(i64 i) const {
    return multiply_high_64(static_cast<u64>(i) << 1, multiplier) >> static_cast<int>(shift);
  }
};

template <int Unit, class Width, class Source, class Indices> struct Rows {
  using Item = typename Source::Item;
  static constexpr int best_load = lesser(Unit, load_width<Source>);
  static constexpr int best_store = lesser(Unit, store_width<Source>);
  Width width;
  Source source;
  Indices indices;

  // The position in the source, which is negative if the index is.
  UPSWEEP_FN i64 locate(i64 i) const {
    const i64 row = width.quotient(i);
    return i + (indices.load(row).first - row) * width.value;
  }
  UPSWEEP_FN Item load(i64 i) const {
    const i64 at = locate(i);
    return at < 0 ? Item{} : source.load(at);
  }
  UPSWEEP_FN void store(i64 i, const Item& item) const {
    const i64 at = locate(i);
    if (at >= 0) source.store(at, item);
  }
};

template <int Unit, class Width, class Source> struct Repeated {
  using Item = typename Source::Item;
  Width width;
  Source source;

  UPSWEEP_FN Item load(i64 i) const { return source.load(width.quotient(i)); }
};

// The operand that a call does not have.
struct Absent {
  using Item = Nothing;
  UPSWEEP_FN Item load(i64) const { return {}; }
  template <class T> UPSWEEP_FN void store(i64, const T&) const {}
};
template <class View> constexpr bool is_given = !is_same<View, Absent>;

template <class Taken, class Function, class Target, class Beside> struct MappedOutput {
  using Item = Taken;
  static constexpr int best_store = store_width<Target>;
  Function function;
  Target target;
  Beside beside;

  UPSWEEP_FN auto apply(const Item& item, const typename Beside::Item& extra) const {
    if constexpr (is_given<Beside>) {
      return invoke(function, join(item, extra));
    } else {
      return invoke(function, item);
    }
  }
  UPSWEEP_FN void store(i64 i, const Item& item) const {
    target.store(i, apply(item, beside.load(i)));
  }
};

template <class Target> struct Scattered {
  using Item = decltype(join(some<Record<i64>>(), some<typename Target::Item>()));
  Target target;

  UPSWEEP_FN void store(i64, const Item& item) const {
    if (item.first >= 0) target.store(item.first, item.rest);
  }
};

// A writer that skips some items, and can say which before it does any more.
template <class View> constexpr bool is_selective = false;
template <class Taken, class Function, class Target, class Beside>
constexpr bool is_selective<MappedOutput<Taken, Function, Scattered<Target>, Beside>> = true;

template <class View>
UPSWEEP_FN bool takes(const View& view, i64 i, const typename View::Item& item) {
  return view.apply(item, view.beside.load(i)).first >= 0;
}

template <class Taken> struct Discarded {
  using Item = Taken;
  static constexpr int best_store = 16;
  UPSWEEP_FN void store(i64, const Item&) const {}
};

// Takes a position and stores the item that `source` has there.
template <class Position, class Source, class Target> struct Fetched {
  using Item = Record<Position>;
  Source source;
  Target target;

  UPSWEEP_FN void store(i64 i, Item position) const {
    target.store(i, source.load(position.first));
  }
};

// How many positions a kernel visits: a number, or one that an earlier kernel wrote.
struct Length {
  i64 capacity;
  i64 size_address; // or 0

  UPSWEEP_FN i64 get() const {
    if (size_address == 0) return capacity;
    return greater(0ll, lesser(*global_pointer<i64>(size_address), capacity));
  }
};

} // namespace upsweep
