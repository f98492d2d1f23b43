// After the passes over the top digits (plan.cuh), a run is a range of entries that agree from bit
// `cut` up. The runs are in order, but the entries within each are not.
#pragma once

#include "entries.cuh"

namespace upsweep {

constexpr i64 no_edge = -1; // see kernels/sort_edges.cuh

// The last position of the run that holds `inside`, going in `Direction` (1 or -1) at most as far
// as `limit`.
template <int Direction, class Order, class Planes>
UPSWEEP_FN i64 run_bound(const Planes& planes, int cut, i64 inside, i64 limit) {
  const auto prefix = [&](i64 i) { return Order::rank(planes.load(i).word) >> cut; };
  const auto own = prefix(inside);
  const auto advance = [&](i64 by) {
    const bool stays = by <= (limit - inside) * Direction && prefix(inside + by * Direction) == own;
    if (stays) inside += by * Direction;
    return stays;
  };
  i64 stride = 256;
  while (advance(stride)) stride *= 2;
  while (stride /= 2) advance(stride);
  return inside;
}

} // namespace upsweep
