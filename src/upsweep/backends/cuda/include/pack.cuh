// Vectorised access: adjacent items, moved with the widest loads and stores that their size allows.
#pragma once

#include "arch.cuh"

namespace upsweep {

template <class T, int N> struct Pack {
  T items[N];
};

// Memory as the hardware moves it. Going through this type keeps the compiler from splitting
// an access into one for each scalar.
template <int Size> struct alignas(lesser(Size & -Size, 16)) Bytes {
  using Unit = Unsigned<lesser(Size & -Size, 4)>;
  Unit units[Size / sizeof(Unit)];
};

// `from` and `to` are aligned to the largest power of two, up to 16, that divides a pack's size.
template <int N, class T> UPSWEEP_FN Pack<T, N> read_pack(const T* from) {
  const auto bytes = *reinterpret_cast<const Bytes<N * sizeof(T)>*>(from);
  return bit_cast<Pack<T, N>>(bytes);
}
template <int N, class T> UPSWEEP_FN void write_pack(T* to, const Pack<T, N>& pack) {
  *reinterpret_cast<Bytes<N * sizeof(T)>*>(to) = bit_cast<Bytes<N * sizeof(T)>>(pack);
}

// The longest pack, a power of two, whose items take at most `bytes`.
template <class T> __device__ constexpr int pack_within(int bytes) {
  int length = 1;
  while (2 * length * sizeof(T) <= bytes) length *= 2;
  return length;
}

} // namespace upsweep
