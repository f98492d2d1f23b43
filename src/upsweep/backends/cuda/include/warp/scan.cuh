// Warp-wide Kogge-Stone scan and tree reduction. All lanes call them; the first `lanes` hold items.
#pragma once

#include "../operators.cuh"
#include "exchange.cuh"

namespace upsweep {

template <class T, class Operator>
UPSWEEP_FN T warp_inclusive_scan(T value, const Operator& combine, int lanes = warp_size) {
  const int lane = lane_index();
  UPSWEEP_UNROLL
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const T earlier = shuffle_up(value, distance);
    if (lane >= distance && lane < lanes) value = combine(earlier, value);
  }
  return value;
}

// The result is in lane 0.
template <class T, class Operator>
UPSWEEP_FN T warp_reduce(T value, const Operator& combine, int lanes = warp_size) {
  const int lane = lane_index();
  UPSWEEP_UNROLL
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const T later = shuffle_down(value, distance);
    if (lane + distance < lanes) value = combine(value, later);
  }
  return value;
}

} // namespace upsweep
