// Radix key encoding: keys as unsigned words that compare as the keys do.
//
// `encode` is one to one, so a sort can move words and lose no bit. It therefore tells apart keys
// that are equal: the two zeros, and the NaNs. `rank` makes those equal again.
#pragma once

#include "../views.cuh"

namespace upsweep {

template <class T> constexpr int mantissa_bits = 0;
template <> inline constexpr int mantissa_bits<bf16> = 7;
template <> inline constexpr int mantissa_bits<f16> = 10;
template <> inline constexpr int mantissa_bits<f32> = 23;
template <> inline constexpr int mantissa_bits<f64> = 52;

// `IsStable` is false for keys with no payload, whose ties may come in any order.
template <class Key, bool Descending, bool IsStable> struct Order {
  using Word = Unsigned<sizeof(Key)>;
  static constexpr int bits = 8 * sizeof(Key);
  static constexpr bool is_float = mantissa_bits<Key> > 0;
  static constexpr bool is_signed =
      is_same<Key, i8> || is_same<Key, i16> || is_same<Key, i32> || is_same<Key, i64>;
  static constexpr bool merges_words = is_float && IsStable;
  static constexpr Word ones = ~0ull >> (64 - bits), sign = 1ull << (bits - 1);
  static constexpr Word flip = Descending ? ones : 0;
  // In the usual encoding of floats, this many negative NaNs come first. Subtracting their
  // number wraps them round to the end.
  static constexpr Word negative_nans = (1ull << mantissa_bits<Key>)-1;

  UPSWEEP_FN static Word encode(Key key) {
    Word word = bit_cast<Word>(key);
    if constexpr (is_float) word = (word ^ (word & sign ? ones : sign)) - negative_nans;
    if constexpr (is_signed) word ^= sign;
    return word ^ flip;
  }

  UPSWEEP_FN static Key decode(Word word) {
    word ^= flip;
    if constexpr (is_signed) word ^= sign;
    if constexpr (is_float) {
      word += negative_nans;
      word ^= word & sign ? sign : ones;
    }
    return bit_cast<Key>(word);
  }

  UPSWEEP_FN static Word rank(Word word) {
    if constexpr (merges_words) {
      constexpr Word zero = sign - negative_nans, first_nan = ones - 2 * negative_nans + 1;
      word ^= flip;
      return (word == zero - 1 ? zero : lesser(word, first_nan)) ^ flip;
    } else {
      return word;
    }
  }

  UPSWEEP_FN static Word rank_of(Record<Key> key) { return rank(encode(key.first)); }
};

constexpr int digit_bits = 8, radix = 1 << digit_bits;

template <class Word> UPSWEEP_FN u32 digit_at(Word word, int shift) {
  return static_cast<u32>(word >> shift) & (radix - 1);
}

// The lanes whose digit is the same as this lane's.
UPSWEEP_FN u32 peers_by_ballots(u32 digit) {
  u32 peers = ~0u;
  UPSWEEP_UNROLL
  for (int bit = 0; bit < digit_bits; ++bit) peers &= lanes_sharing_bit(digit, 1u << bit);
  return peers;
}

// Whether `a` comes before `b`, or else `a_tie` before `b_tie`. Written so that it compiles to one
// chain of comparisons, with no branch.
template <class Word> UPSWEEP_FN bool pair_less(Word a, u32 a_tie, Word b, u32 b_tie) {
  if constexpr (sizeof(Word) <= 4) return (u64(a) << 32 | a_tie) < (u64(b) << 32 | b_tie);
  return (a < b) | ((a == b) & (a_tie < b_tie));
}

template <class Word> UPSWEEP_FN int bit_length(Word word) {
  return 64 - leading_zeros(static_cast<u64>(word));
}

} // namespace upsweep
