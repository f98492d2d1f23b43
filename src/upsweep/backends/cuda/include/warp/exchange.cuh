// A thread's place in its warp, and shuffles of any type.
#pragma once

#include "../arch.cuh"

namespace upsweep {

constexpr int warp_size = 32;

UPSWEEP_FN int lane_index() { return thread_index() & (warp_size - 1); }
UPSWEEP_FN int warp_index() { return static_cast<u32>(thread_index()) / warp_size; }
UPSWEEP_FN u32 lower_lanes() { return (1u << lane_index()) - 1; }

// Of a ballot, or of any bits that are not all clear.
template <class Bits> UPSWEEP_FN int lowest_one(Bits bits) {
  return count_ones(~bits & (bits - 1));
}

template <class T> struct Words {
  static constexpr int count = divide_up<int>(sizeof(T), 4);
  u32 words[count];

  UPSWEEP_FN static Words of(const T& value) {
    Words result{};
    memcpy(result.words, &value, sizeof(T));
    return result;
  }
  UPSWEEP_FN T value() const {
    T result;
    memcpy(&result, words, sizeof(T));
    return result;
  }
};

template <class T, class Shuffle> UPSWEEP_FN T shuffle_words(const T& value, Shuffle shuffle) {
  auto parts = Words<T>::of(value);
  UPSWEEP_UNROLL
  for (int k = 0; k < parts.count; ++k) parts.words[k] = shuffle(parts.words[k]);
  return parts.value();
}

template <class T> UPSWEEP_FN T shuffle(const T& value, int lane) {
  return shuffle_words(value, [=](u32 word) { return shuffle_word(word, lane); });
}
template <class T> UPSWEEP_FN T shuffle_up(const T& value, int by) {
  return shuffle_words(value, [=](u32 word) { return shuffle_word_up(word, by); });
}
template <class T> UPSWEEP_FN T shuffle_down(const T& value, int by) {
  return shuffle_words(value, [=](u32 word) { return shuffle_word_down(word, by); });
}

} // namespace upsweep
