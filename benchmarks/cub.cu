// CUB's device-wide algorithms behind a C interface, so that Python can time them.
//
// Every entry point takes its inputs and then its outputs in `arrays`, and follows CUB's
// convention: with a null `scratch` it only writes the size it needs to `bytes`. Lengths are
// 32-bit, which is CUB's fastest form.
#include <cstdint>
#include <new>
#include <utility>

#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_sort.cuh>
#include <cub/device/device_select.cuh>
#include <cub/version.cuh>
#include <thrust/execution_policy.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/random.h>
#include <thrust/shuffle.h>
#if CUB_VERSION >= 300200
#include <cub/device/device_topk.cuh>
#endif

#define EXPORT extern "C" __attribute__((visibility("default")))
#define ALGORITHM(name)                                                                            \
  EXPORT cudaError_t name(void* scratch, size_t& bytes, const Address* arrays, int n,              \
                          cudaStream_t stream)

namespace {

using u32 = std::uint32_t;
using u64 = std::uint64_t;

struct Address {
  void* value;
  template <class T> T* as() const { return static_cast<T*>(value); }
};

struct Positive {
  __device__ bool operator()(float value) const { return value > 0; }
};

// Deals Thrust its temporaries from scratch, so that no cudaMalloc is timed.
struct Arena {
  using value_type = char;
  char *next, *end;

  char* allocate(std::ptrdiff_t size) {
    if (size > end - next) throw std::bad_alloc();
    return std::exchange(next, next + (size + 255) / 256 * 256);
  }
  void deallocate(char*, size_t) {}
};

struct Less {
  __device__ bool operator()(u32 a, u32 b) const { return a < b; }
};

// CUB tunes for an addition only when it recognises the functor.
#if CUB_VERSION >= 200800
using Add = cuda::std::plus<>;
using Equal = cuda::std::equal_to<>;
#else
using Add = cub::Sum;
using Equal = cub::Equality;
#endif

template <class Key>
cudaError_t sort(void* scratch, size_t& bytes, const Address* arrays, int n, cudaStream_t stream) {
  return cub::DeviceRadixSort::SortKeys(scratch, bytes, arrays[0].as<Key>(), arrays[1].as<Key>(), n,
                                        0, 8 * sizeof(Key), stream);
}

template <class Key>
cudaError_t sort_by_key(void* scratch, size_t& bytes, const Address* arrays, int n,
                        cudaStream_t stream, int bits = 8 * sizeof(Key)) {
  return cub::DeviceRadixSort::SortPairs(scratch, bytes, arrays[0].as<Key>(), arrays[2].as<Key>(),
                                         arrays[1].as<u32>(), arrays[3].as<u32>(), n, 0, bits,
                                         stream);
}

template <class T>
cudaError_t scan(void* scratch, size_t& bytes, const Address* arrays, int n, cudaStream_t stream) {
  return cub::DeviceScan::InclusiveSum(scratch, bytes, arrays[0].as<T>(), arrays[1].as<T>(), n,
                                       stream);
}

} // namespace

EXPORT int cub_version() { return CUB_VERSION; }
EXPORT const char* error_text(cudaError_t error) { return cudaGetErrorString(error); }

ALGORITHM(sort_uint32) { return sort<u32>(scratch, bytes, arrays, n, stream); }
ALGORITHM(sort_uint64) { return sort<u64>(scratch, bytes, arrays, n, stream); }
ALGORITHM(sort_by_key_uint32) { return sort_by_key<u32>(scratch, bytes, arrays, n, stream); }
ALGORITHM(sort_by_key_uint64) { return sort_by_key<u64>(scratch, bytes, arrays, n, stream); }
ALGORITHM(scan_int32) { return scan<int>(scratch, bytes, arrays, n, stream); }
ALGORITHM(scan_float32) { return scan<float>(scratch, bytes, arrays, n, stream); }

// For a caller who knows that only the low `bits` of the keys are ever set.
EXPORT cudaError_t sort_by_low_bits(void* scratch, size_t& bytes, const Address* arrays, int n,
                                    cudaStream_t stream, int key_bytes, int bits) {
  const auto sort = key_bytes == 4 ? sort_by_key<u32> : sort_by_key<u64>;
  return sort(scratch, bytes, arrays, n, stream, bits);
}

ALGORITHM(thrust_shuffle) {
  if (!scratch) {
    bytes = size_t(n) + (1 << 20);
    return cudaSuccess;
  }
  Arena arena{static_cast<char*>(scratch), static_cast<char*>(scratch) + bytes};
  thrust::shuffle_copy(thrust::cuda::par_nosync(arena).on(stream), arrays[0].as<u32>(),
                       arrays[0].as<u32>() + n, arrays[1].as<u32>(),
                       thrust::default_random_engine());
  return cudaGetLastError();
}

ALGORITHM(top_100_float32) {
#if CUB_VERSION >= 300200
  namespace execution = cuda::execution;
  const auto loose = execution::require(execution::determinism::not_guaranteed,
                                        execution::output_ordering::unsorted);
  return cub::DeviceTopK::MaxPairs(scratch, bytes, arrays[0].as<float>(), arrays[1].as<float>(),
                                   thrust::counting_iterator<int>(0), arrays[2].as<std::int64_t>(),
                                   n, 100,
                                   cuda::std::execution::env{cuda::stream_ref{stream}, loose});
#else
  return cudaErrorNotSupported;
#endif
}

ALGORITHM(merge_sort_uint32) {
  return cub::DeviceMergeSort::SortKeysCopy(scratch, bytes, arrays[0].as<u32>(),
                                            arrays[1].as<u32>(), n, Less{}, stream);
}

// Takes the keys, the offsets, and the last of the offsets, whose address tells how many they are.
ALGORITHM(sort_segments) {
  const auto* offsets = arrays[1].as<const std::int64_t>();
  const int segments = arrays[2].as<const std::int64_t>() - offsets;
  return cub::DeviceSegmentedSort::SortKeys(scratch, bytes, arrays[0].as<const u32>(),
                                            arrays[3].as<u32>(), n, segments, offsets, offsets + 1,
                                            stream);
}

ALGORITHM(sum_float32) {
  return cub::DeviceReduce::Sum(scratch, bytes, arrays[0].as<float>(), arrays[1].as<float>(), n,
                                stream);
}

ALGORITHM(scan_by_key) {
  return cub::DeviceScan::InclusiveSumByKey(scratch, bytes, arrays[0].as<int>(),
                                            arrays[1].as<float>(), arrays[2].as<float>(), n,
                                            Equal{}, stream);
}

ALGORITHM(reduce_by_key) {
  return cub::DeviceReduce::ReduceByKey(scratch, bytes, arrays[0].as<int>(), arrays[2].as<int>(),
                                        arrays[1].as<float>(), arrays[3].as<float>(),
                                        arrays[4].as<int>(), Add{}, n, stream);
}

ALGORITHM(select_positive) {
  return cub::DeviceSelect::If(scratch, bytes, arrays[0].as<float>(), arrays[1].as<float>(),
                               arrays[2].as<int>(), n, Positive{}, stream);
}
