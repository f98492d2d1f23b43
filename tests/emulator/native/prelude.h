// What NVRTC gives every translation unit: the qualifiers and the C maths functions.
#pragma once

#define __device__
#define __host__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define memcpy __builtin_memcpy
#define memset __builtin_memset

#define UNARY(name)                                                                                \
  float name##f(float) noexcept;                                                                   \
  double name(double) noexcept;
#define BINARY(name)                                                                               \
  float name##f(float, float) noexcept;                                                            \
  double name(double, double) noexcept;

// clang-format off
#pragma GCC visibility push(default)
extern "C" {
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(ceil)
UNARY(cos) UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(fabs)
UNARY(floor) UNARY(log) UNARY(log10) UNARY(log1p) UNARY(log2) UNARY(nearbyint) UNARY(rint)
UNARY(round) UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh) UNARY(trunc)
BINARY(atan2) BINARY(copysign) BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(hypot)
BINARY(nextafter) BINARY(pow) BINARY(remainder)
float frexpf(float, int*) noexcept; double frexp(double, int*) noexcept;
float fmaf(float, float, float) noexcept; double fma(double, double, double) noexcept;
}
#pragma GCC visibility pop
// clang-format on

#undef UNARY
#undef BINARY
