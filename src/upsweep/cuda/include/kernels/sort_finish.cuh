// The last step of a top-digits-first sort (sort/plan.cuh): each share of whole runs is sorted
// on chip, where it fits and its keys are spread, and by a radix sort of its own otherwise.
//
// Invariant: a block touches only its share's positions, in scratch and in the output.
#pragma once

#include "../block/range_sort.cuh"
#include "../block/spread_sort.cuh"
#include "../sort/plan.cuh"
#include "../sort/runs.cuh"

namespace upsweep {

template <class Tuning, class Order, class Output> struct SortFinish {
  using Word = typename Order::Word;
  using Payload = typename Output::Payload;
  using OnChip = SpreadSort<Tuning, Order, Payload>;
  using OffChip = RangeSort<Tuning, Order, Payload>;
  static_assert(Tuning::stride <= OnChip::capacity);

  union Shared {
    typename OnChip::Shared on_chip;
    typename OffChip::Shared off_chip;
  };

  Output output;
  Length length;
  PlanAddress plan_address;
  Room scratch, spare;
  i64 edges_address;

  UPSWEEP_FN void run(Shared& shared) const {
    const SortPlan& plan = plan_address.get();
    const i64 n = length.get(), shares = divide_up<i64>(n, Tuning::stride);
    if (n == 0 || plan.cut == 0) return;

    const int cut = plan.cut;
    const i64* const edges = global_pointer<i64>(edges_address);
    plan.with_planes<Order, Payload>(scratch, [&](auto planes) {
      for (i64 share = block_index(); share < shares; share += block_count()) {
        const i64 end = edges[share + 1];
        for (i64 begin = edges[share]; begin < end;) {
          // Only a share's first run can make it too long, so that run goes alone.
          const i64 stop = end - begin <= OnChip::capacity
                               ? end
                               : run_reach<1, Order>(planes, cut, begin, end - 1) + 1;
          sort_runs(shared, planes, cut, begin, stop - begin);
          sync_block();
          begin = stop;
        }
      }
    });
  }

  template <class Planes>
  UPSWEEP_FN void sort_runs(Shared& shared, const Planes& planes, int cut, i64 begin,
                            i64 count) const {
    const Planes home{planes.words + begin, planes.payloads + begin, planes.base};
    const auto sink = from(output, begin);
    if (count <= OnChip::capacity && OnChip::sort(shared.on_chip, home, count, cut, sink)) return;

    // The spare room may be the output, of which only this range's bytes are ours.
    const Planes away{
        reinterpret_cast<decltype(planes.words)>(global_pointer<Word>(spare.words_address) + begin),
        global_pointer<Payload>(spare.payloads_address + begin * spare.payload_stride),
        planes.base};
    sync_block();
    OffChip::sort(shared.off_chip, home, away, count, sink);
  }
};

} // namespace upsweep
