// The machine types, records of them, and the few traits NVRTC has no standard header for.
#pragma once

#define UPSWEEP_FN __device__ __forceinline__

namespace upsweep {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// The 16-bit floats are only stored and converted. Arithmetic on them is done in f32.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

// The item of an absent operand.
struct Nothing {};

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_present = !is_same<T, Nothing>;

template <bool Condition, class Yes, class No> struct Choice {
  using Type = Yes;
};
template <class Yes, class No> struct Choice<false, Yes, No> {
  using Type = No;
};
template <bool Condition, class Yes, class No>
using Choose = typename Choice<Condition, Yes, No>::Type;

template <int Bytes>
using Unsigned = Choose<Bytes == 1, u8, Choose<Bytes == 2, u16, Choose<Bytes == 4, u32, u64>>>;

template <class T> __device__ constexpr T lesser(T a, T b) { return b < a ? b : a; }
template <class T> __device__ constexpr T greater(T a, T b) { return a < b ? b : a; }
template <class T> __device__ constexpr T divide_up(T a, T b) { return (a + b - 1) / b; }

template <class To, class From> UPSWEEP_FN To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// The scalar whose bits are the low bytes of a slot.
template <class T> UPSWEEP_FN T from_slot(i64 slot) {
  return bit_cast<T>(static_cast<Unsigned<sizeof(T)>>(slot));
}

// An item: one scalar for each field.
template <class... Fields> struct Record {};
template <class First> struct Record<First> {
  First first;
};
template <class First, class Second, class... Rest> struct Record<First, Second, Rest...> {
  First first;
  Record<Second, Rest...> rest;
};

template <class First, class... Rest>
UPSWEEP_FN Record<First, Rest...> record(First first, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return {first};
  } else {
    return {first, record(rest...)};
  }
}

// Calls `function(leading..., each field of item)`, like std::apply.
template <class Function, class First, class... Rest, class... Leading>
UPSWEEP_FN auto invoke(const Function& function, const Record<First, Rest...>& item,
                       Leading... leading) {
  if constexpr (sizeof...(Rest) == 0) {
    return function(leading..., item.first);
  } else {
    return invoke(function, item.rest, leading..., item.first);
  }
}

template <class First, class... Rest, class... Others>
UPSWEEP_FN Record<First, Rest..., Others...> join(const Record<First, Rest...>& left,
                                                  const Record<Others...>& right) {
  if constexpr (sizeof...(Rest) == 0) {
    return {left.first, right};
  } else {
    return {left.first, join(left.rest, right)};
  }
}

// The inverse of join.
template <class Whole, class First, class... Rest, class Right>
UPSWEEP_FN void split(const Whole& whole, Record<First, Rest...>& left, Right& right) {
  left.first = whole.first;
  if constexpr (sizeof...(Rest) == 0) {
    right = whole.rest;
  } else {
    split(whole.rest, left.rest, right);
  }
}

} // namespace upsweep
