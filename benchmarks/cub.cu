// CUB's device-wide algorithms behind a C interface, so that Python can time them.
//
// Every entry point takes its inputs and then its outputs in `arrays`, and follows CUB's
// convention: with a null `scratch` it only writes the size it needs to `bytes`. Lengths are
// 32-bit, which is CUB's fastest form.
#include <cstdint>

#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_sort.cuh>
#include <cub/device/device_select.cuh>
#include <cub/version.cuh>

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
                        cudaStream_t stream) {
  return cub::DeviceRadixSort::SortPairs(scratch, bytes, arrays[0].as<Key>(), arrays[2].as<Key>(),
                                         arrays[1].as<u32>(), arrays[3].as<u32>(), n, 0,
                                         8 * sizeof(Key), stream);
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
