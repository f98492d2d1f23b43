#include <cub/cub.cuh>
#include <thrust/sort.h>

#define TOTAL(a, b) thrust::reduce(a, b)

using Allocator = cub::CachingDeviceAllocator;

__device__ void order_in_thread(int* a, int* b) { thrust::sort(thrust::seq, a, b); }

void order(int* a, int* b) {
  thrust::sort(thrust::device, a, b);
  thrust::sort(thrust::device, a, b);
  cub::DeviceScan::InclusiveSum(scratch, size, a, b, b - a);
}
