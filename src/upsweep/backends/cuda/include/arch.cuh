// Everything that depends on the GPU itself: thread identity, barriers, warp exchanges, atomics
// and all PTX. The emulator replaces this one file, so other headers use no CUDA built-in
// but the qualifiers and the C maths functions.
#pragma once

#include "types.cuh"

#define UPSWEEP_UNROLL _Pragma("unroll")
#define UPSWEEP_NO_UNROLL _Pragma("unroll 1")

namespace upsweep {

// Hides where a value came from. What the compiler cannot match with earlier work it computes
// again, rather than holding it in a register all the while.
UPSWEEP_FN u32 opaque(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Opaque, or a kernel that loops over tiles keeps dozens of derived values in registers.
UPSWEEP_FN int thread_index() { return opaque(threadIdx.x); }
UPSWEEP_FN int block_index() { return blockIdx.x; }
UPSWEEP_FN int block_count() { return gridDim.x; }

template <class Shared> UPSWEEP_FN Shared& shared_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return *reinterpret_cast<Shared*>(bytes);
}

// Programmatic dependent launch starts a kernel before the previous one's writes are visible, which
// shortens the gap between them. So it calls this before it touches memory.
UPSWEEP_FN void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start now, rather than when this one ends.
UPSWEEP_FN void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

UPSWEEP_FN void sync_block() { __syncthreads(); }

// Every lane of the warp takes part in each of these.
UPSWEEP_FN void sync_warp() { __syncwarp(); }
UPSWEEP_FN u32 ballot(bool vote) { return __ballot_sync(~0u, vote); }
UPSWEEP_FN u32 shuffle_word(u32 word, int lane) { return __shfl_sync(~0u, word, lane); }
// A lane with no partner at that distance gets its own word back.
UPSWEEP_FN u32 shuffle_word_up(u32 word, int by) { return __shfl_up_sync(~0u, word, by); }
UPSWEEP_FN u32 shuffle_word_down(u32 word, int by) { return __shfl_down_sync(~0u, word, by); }

// The lanes whose `value` agrees with this lane's in the bit that `mask` selects.
UPSWEEP_FN u32 lanes_sharing_bit(u32 value, u32 mask) {
  u32 lanes;
  asm volatile("{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0;"
               "  vote.sync.ballot.b32 %0, set, 0xffffffff; @!set not.b32 %0, %0; }"
               : "=r"(lanes)
               : "r"(value), "r"(mask));
  return lanes;
}

UPSWEEP_FN int count_ones(u32 bits) { return __popc(bits); }
UPSWEEP_FN int count_ones(u64 bits) { return __popcll(bits); }
UPSWEEP_FN int leading_zeros(u32 bits) { return __clz(bits); }
UPSWEEP_FN int leading_zeros(u64 bits) { return __clzll(bits); }
UPSWEEP_FN u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
UPSWEEP_FN u64 multiply_high_64(u64 a, u64 b) { return __umul64hi(a, b); }

// Relaxed atomics on shared or global memory. Each returns the old value.
UPSWEEP_FN u32 atomic_add(u32* at, u32 value) { return atomicAdd(at, value); }
UPSWEEP_FN u64 atomic_add(u64* at, u64 value) { return atomicAdd(at, value); }
UPSWEEP_FN u32 atomic_min(u32* at, u32 value) { return atomicMin(at, value); }
UPSWEEP_FN u64 atomic_min(u64* at, u64 value) { return atomicMin(at, value); }
UPSWEEP_FN i32 atomic_min(i32* at, i32 value) { return atomicMin(at, value); }
UPSWEEP_FN i32 atomic_max(i32* at, i32 value) { return atomicMax(at, value); }
UPSWEEP_FN u32 atomic_max(u32* at, u32 value) { return atomicMax(at, value); }
UPSWEEP_FN u32 atomic_or(u32* at, u32 value) { return atomicOr(at, value); }
UPSWEEP_FN u32 atomic_compare_exchange(u32* at, u32 expected, u32 value) {
  return atomicCAS(at, expected, value);
}
UPSWEEP_FN u64 atomic_compare_exchange(u64* at, u64 expected, u64 value) {
  return atomicCAS(at, expected, value);
}

// The same on global memory, with no result. In a kernel that has a fence, the compiler would
// otherwise fetch the old value, which is slower.
#define UPSWEEP_RED(name, instruction, T, constraint)                                              \
  UPSWEEP_FN void name(T* at, T value) {                                                           \
    asm volatile("red.relaxed.gpu.global." instruction " [%0], %1;" ::"l"(at), constraint(value)); \
  }
UPSWEEP_RED(global_add, "add.u32", u32, "r")
UPSWEEP_RED(global_add, "add.u64", u64, "l")
UPSWEEP_RED(global_min, "min.u32", u32, "r")
UPSWEEP_RED(global_min, "min.u64", u64, "l")
UPSWEEP_RED(global_min, "min.s32", i32, "r")
UPSWEEP_RED(global_max, "max.u32", u32, "r")
UPSWEEP_RED(global_max, "max.s32", i32, "r")
#undef UPSWEEP_RED

// Words of global memory through which running blocks talk to each other.
UPSWEEP_FN u32 load_relaxed(const u32* at) {
  u32 word;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(at) : "memory");
  return word;
}
UPSWEEP_FN u64 load_relaxed(const u64* at) {
  u64 word;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(at) : "memory");
  return word;
}
// From a multiple of 16 bytes. Each word is atomic, but not the two together.
UPSWEEP_FN void load_two_relaxed(const u64* at, u64& first, u64& second) {
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(first), "=l"(second)
               : "l"(at)
               : "memory");
}
UPSWEEP_FN void store_relaxed(u32* at, u32 word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(at), "r"(word) : "memory");
}
UPSWEEP_FN void store_relaxed(u64* at, u64 word) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(at), "l"(word) : "memory");
}
// A block that acquires a sum sees all that was written before its parts were released.
UPSWEEP_FN void add_releasing(u32* at, u32 value) {
  asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(at), "r"(value) : "memory");
}
UPSWEEP_FN u32 load_acquiring(const u32* at) {
  u32 word;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(at) : "memory");
  return word;
}
UPSWEEP_FN void fence_device() { __threadfence(); }
UPSWEEP_FN void fence_system() { __threadfence_system(); }

// Called between two polls of a word that another block will write.
UPSWEEP_FN void pause() { __nanosleep(32); }

// A number that no input can be made to foresee.
UPSWEEP_FN u32 clock_ticks() { return clock(); }

// Starts copying 4, 8 or 16 aligned bytes from global to shared memory. They have arrived once this
// thread returns from await_copies().
template <int Size> UPSWEEP_FN void copy_async(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  const u32 to = static_cast<u32>(__cvta_generic_to_shared(shared));
  if constexpr (Size == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(global) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(global), "n"(Size)
                 : "memory");
  }
#else
  using Unit = Choose<Size == 16, uint4, Unsigned<Size>>;
  *static_cast<Unit*>(shared) = *static_cast<const Unit*>(global);
#endif
}
UPSWEEP_FN void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Otherwise NVRTC splits some aligned stores of 16 bytes into four.
UPSWEEP_FN void store_16_bytes(void* global, const u32* words) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(global)),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// The same for bytes that will not be read again soon.
UPSWEEP_FN void stream_16_bytes(void* global, const u32* words) {
  asm volatile(
      "st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(global)),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
      : "memory");
}

// Asks for `size` bytes from `address`, both multiples of 16, to be brought to the L2 cache.
UPSWEEP_FN void prefetch_bytes(i64 address, u32 size) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(size));
#endif
}

// Slots carry addresses as integers. Telling the compiler that one is global spares it the
// slower generic loads and stores.
template <class T> UPSWEEP_FN T* global_pointer(i64 address) {
  // NVRTC 13.0 never finishes compiling some kernels if it can see where the address came from.
  asm("" : "+l"(address));
  return static_cast<T*>(__cvta_global_to_generic(address));
}

// Truncates to the nearest integer in range. NaN gives zero.
UPSWEEP_FN i32 to_i32(f32 value) { return __float2int_rz(value); }

UPSWEEP_FN f32 to_f32(f16 value) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}
UPSWEEP_FN f16 to_f16(f32 value) {
  f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
  return narrow;
}
UPSWEEP_FN f16 to_f16(f64 value) {
  f16 narrow;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(narrow.bits) : "d"(value));
  return narrow;
}

} // namespace upsweep
