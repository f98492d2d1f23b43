// After the passes over the top digits (plan.cuh), a run is a range of entries that agree from bit
// `cut` up. The runs are in order, but the entries within each are not.
#pragma once

#include "entries.cuh"

namespace upsweep {

// Whole runs for one block to sort. Chunk c has those that end in the c-th stride of positions, so
// only its first can make it long. One that is all zeros is empty.
template <int Stride> struct alignas(8) Chunk {
  u32 back;  // from the end of the stride to its first entry
  u32 reach; // from the start of the stride to its end

  UPSWEEP_FN static Chunk of(i64 number, i64 begin, i64 end) {
    return {static_cast<u32>((number + 1) * Stride - begin),
            static_cast<u32>(end - number * Stride)};
  }
  UPSWEEP_FN i64 begin(i64 number) const { return (number + 1) * Stride - back; }
  UPSWEEP_FN i64 end(i64 number) const { return number * Stride + reach; }
};

// The last position of the run that holds `inside`, going in `Direction` (1 or -1) at most as far
// as `limit`. The search starts with a step of `stride`, a power of two.
template <int Direction, class Order, class Planes>
UPSWEEP_FN i64 run_bound(const Planes& planes, int cut, i64 inside, i64 limit, i64 stride = 256) {
  const auto prefix = [&](i64 i) { return Order::rank(planes.load(i).word) >> cut; };
  const auto own = prefix(inside);
  const auto advance = [&](i64 by) {
    const bool stays = by <= (limit - inside) * Direction && prefix(inside + by * Direction) == own;
    if (stays) inside += by * Direction;
    return stays;
  };
  while (advance(stride)) stride *= 2;
  while (stride /= 2) advance(stride);
  return inside;
}

} // namespace upsweep
