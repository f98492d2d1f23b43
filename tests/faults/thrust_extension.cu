// Stands for any extension that was built with Thrust. Both functions return CUDA's last error.

#include <thrust/device_vector.h>
#include <thrust/random.h>
#include <thrust/sequence.h>
#include <thrust/shuffle.h>
#include <thrust/sort.h>

extern "C" int sort(long long* host, long long n) {
  thrust::device_vector<long long> items(host, host + n);
  thrust::sort(items.begin(), items.end());
  thrust::copy(items.begin(), items.end(), host);
  return cudaGetLastError();
}

extern "C" int randperm(long long* host, long long n, unsigned seed) {
  thrust::device_vector<long long> items(n);
  thrust::sequence(items.begin(), items.end());
  thrust::shuffle(items.begin(), items.end(), thrust::default_random_engine(seed));
  thrust::copy(items.begin(), items.end(), host);
  return cudaGetLastError();
}
