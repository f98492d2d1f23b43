// The steps of rendered functions that are more than one C++ operator.
// Each is defined for all its inputs, as ir/operations.py specifies.
#pragma once

#include "arch.cuh"
#include "types.cuh"

namespace upsweep {

UPSWEEP_FN f32 to_f32(bf16 value) { return bit_cast<f32>(static_cast<u32>(value.bits) << 16); }

// Rounds to nearest, ties to even. Rounding a NaN's payload could carry it into infinity.
UPSWEEP_FN bf16 to_bf16(f32 value) {
  const u32 bits = bit_cast<u32>(value);
  const u32 rounded = value == value ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000;
  return {static_cast<u16>(rounded >> 16)};
}

// Truncates to the nearest integer in range. NaN gives zero.
template <class Integer, class Float> UPSWEEP_FN Integer saturate(Float value) {
  if constexpr (is_same<Integer, i32> && is_same<Float, f32>) return to_i32(value);
  constexpr bool is_signed = static_cast<Integer>(-1) < static_cast<Integer>(1);
  constexpr Integer highest = static_cast<Integer>(~0ull >> (64 - 8 * sizeof(Integer) + is_signed));
  constexpr Integer lowest = static_cast<Integer>(~highest);
  const bool is_high = value >= static_cast<Float>(highest);
  const bool is_within = value > static_cast<Float>(lowest) && !is_high;
  const Integer within = static_cast<Integer>(is_within ? value : 0); // with no branch
  return is_high ? highest : value <= static_cast<Float>(lowest) ? lowest : within;
}

template <class T> UPSWEEP_FN T greatest_common_divisor(T a, T b) {
  while (b != 0) {
    const T rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

template <class T> UPSWEEP_FN T load_if(bool ok, i64 address) {
  if constexpr (is_same<T, bool>) {
    return load_if<u8>(ok, address) != 0;
  } else {
    return ok ? *global_pointer<T>(address) : T{};
  }
}

// Keeps the first failure in an error record; see ir/errors.py.
UPSWEEP_FN bool check_that(bool ok, i64 record, i64 what, i64 value, i64 bound) {
  if (ok) return true;
  volatile i64* words = global_pointer<i64>(record);
  if (atomic_compare_exchange(global_pointer<u32>(record), 0, 1) == 0) {
    words[2] = value;
    words[3] = bound;
    fence_system();
    words[1] = what;
  }
  return false;
}

} // namespace upsweep
