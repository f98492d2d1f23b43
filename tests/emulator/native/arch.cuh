// The emulator's replacement for arch.cuh: the same functions, on fibers.
#pragma once

#include "machine.h"
#include "prelude.h"
#include "types.cuh"

#define UPSWEEP_UNROLL
#define UPSWEEP_NO_UNROLL

namespace upsweep {

using emulator::Site;

// As a default argument, this is the place of the call.
constexpr Site caller(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  return {file, line};
}

inline int thread_index() { return emulator_running.thread; }
inline int block_index() { return emulator_running.block; }
inline int block_count() { return emulator_running.blocks; }

template <class Shared> Shared& shared_memory() {
  return *static_cast<Shared*>(emulator_running.shared);
}

inline void await_earlier_kernels() {}
inline void let_next_kernel_start() {}

inline void sync_block(Site site = caller()) { emulator_sync_block(site); }

inline void sync_warp(Site site = caller()) { emulator_exchange(0, site); }
inline u32 ballot(bool vote, Site site = caller()) {
  return emulator_exchange(vote, site)->nonzero;
}
inline u32 shuffle_word(u32 word, int lane, Site site = caller()) {
  return emulator_exchange(word, site)->words[lane & 31];
}
inline u32 shuffle_word_up(u32 word, int by, Site site = caller()) {
  const int lane = emulator_running.thread % 32;
  return emulator_exchange(word, site)->words[lane >= by ? lane - by : lane];
}
inline u32 shuffle_word_down(u32 word, int by, Site site = caller()) {
  const int lane = emulator_running.thread % 32;
  return emulator_exchange(word, site)->words[lane + by < 32 ? lane + by : lane];
}
inline u32 lanes_sharing_bit(u32 value, u32 mask, Site site = caller()) {
  const u32 set = emulator_exchange(value & mask, site)->nonzero;
  return value & mask ? set : ~set;
}

inline i32 to_i32(f32 value) {
  return value != value ? 0 : i32(lesser<f64>(greater<f64>(value, -0x1p31), 0x1p31 - 1));
}

inline u32 opaque(u32 value) { return value; }
inline int count_ones(u32 bits) {
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}
inline int count_ones(u64 bits) { return count_ones(u32(bits)) + count_ones(u32(bits >> 32)); }
inline int leading_zeros(u32 bits) { return bits ? __builtin_clz(bits) : 32; }
inline int leading_zeros(u64 bits) { return bits ? __builtin_clzll(bits) : 64; }
inline u32 multiply_high(u32 a, u32 b) { return u64{a} * b >> 32; }
inline u64 multiply_high_64(u64 a, u64 b) { return __uint128_t{a} * b >> 64; }

// Fibers switch only where they ask to, so plain code is atomic.
template <class Word> Word replace_word(Word* at, Word value) {
  const Word old = *at;
  *at = value;
  return old;
}
inline u32 atomic_add(u32* at, u32 value) { return replace_word(at, *at + value); }
inline u64 atomic_add(u64* at, u64 value) { return replace_word(at, *at + value); }
inline u32 atomic_min(u32* at, u32 value) { return replace_word(at, lesser(*at, value)); }
inline u64 atomic_min(u64* at, u64 value) { return replace_word(at, lesser(*at, value)); }
inline i32 atomic_min(i32* at, i32 value) { return replace_word(at, lesser(*at, value)); }
inline i32 atomic_max(i32* at, i32 value) { return replace_word(at, greater(*at, value)); }
inline u32 atomic_max(u32* at, u32 value) { return replace_word(at, greater(*at, value)); }
inline u32 atomic_or(u32* at, u32 value) { return replace_word(at, *at | value); }
inline u32 atomic_compare_exchange(u32* at, u32 expected, u32 value) {
  return replace_word(at, *at == expected ? value : *at);
}
inline u64 atomic_compare_exchange(u64* at, u64 expected, u64 value) {
  return replace_word(at, *at == expected ? value : *at);
}

template <class T> void global_add(T* at, T value) { atomic_add(at, value); }
template <class T> void global_min(T* at, T value) { atomic_min(at, value); }
template <class T> void global_max(T* at, T value) { atomic_max(at, value); }

inline u32 load_relaxed(const u32* at, Site site = caller()) { return emulator_poll(site), *at; }
inline u64 load_relaxed(const u64* at, Site site = caller()) { return emulator_poll(site), *at; }
inline void load_two_relaxed(const u64* at, u64& first, u64& second, Site site = caller()) {
  if (reinterpret_cast<u64>(at) % 16) __builtin_trap();
  first = load_relaxed(at, site), second = load_relaxed(at + 1, site);
}
inline void store_relaxed(u32* at, u32 word) { emulator_publish(), *at = word; }
inline void store_relaxed(u64* at, u64 word) { emulator_publish(), *at = word; }
inline void add_releasing(u32* at, u32 value) { emulator_publish(), *at += value; }
inline u32 load_acquiring(const u32* at, Site site = caller()) { return load_relaxed(at, site); }
inline void fence_device() {}
inline void fence_system() {}

inline void pause(Site site = caller()) { emulator_poll(site); }

inline u32 clock_ticks() {
  static u32 ticks;
  return ticks += 1237;
}

template <int Size> void copy_async(void* shared, const void* global) {
  emulator_copy_async(shared, global, Size);
}
inline void await_copies() { emulator_await_copies(); }

inline void store_16_bytes(void* global, const u32* words) {
  struct alignas(16) Vector {
    u32 words[4];
  };
  *static_cast<Vector*>(global) = {words[0], words[1], words[2], words[3]};
}

inline void stream_16_bytes(void* global, const u32* words) { store_16_bytes(global, words); }

// Touches both ends, so that a request beyond an array meets its guard.
inline void prefetch_bytes(i64 address, u32 size) {
  if ((address | size) % 16) __builtin_trap();
  const volatile u8* const bytes = reinterpret_cast<const u8*>(address);
  static_cast<void>(bytes[0] + bytes[size - 1]);
}

template <class T> T* global_pointer(i64 address) { return reinterpret_cast<T*>(address); }

inline f32 to_f32(f16 value) { return emulator_widen_half(value.bits); }
inline f16 to_f16(f32 value) { return {emulator_narrow_to_half(value)}; }
inline f16 to_f16(f64 value) { return {emulator_narrow_to_half(value)}; }

} // namespace upsweep
