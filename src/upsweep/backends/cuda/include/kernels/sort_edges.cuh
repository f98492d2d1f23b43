// Divides the runs of a top-digits-first sort (sort/plan.cuh) into shares for the finish.
//
// Share s starts where the run that holds position s * stride does. So past its first run, a
// share has fewer than `stride` entries. If that run already belongs to an earlier share, there is
// no share s. Each edge thus lies in a stretch of its own, and they rise whatever the entries are.
#pragma once

#include "../sort/plan.cuh"
#include "../sort/runs.cuh"

namespace upsweep {

template <class Tuning, class Order, class Payload> struct SortEdges {
  struct Shared {};

  Length length;
  PlanAddress plan_address;
  Room scratch;
  i64 edges_address;

  UPSWEEP_FN void run(Shared&) const {
    const SortPlan& plan = plan_address.get();
    const i64 n = length.get();
    const i64 share = static_cast<i64>(block_index()) * Tuning::threads + thread_index();
    if (n == 0 || plan.cut == 0 || share > divide_up<i64>(n, Tuning::stride)) return;

    const i64 position = share * Tuning::stride;
    i64& edge = global_pointer<i64>(edges_address)[share];
    if (position == 0 || position >= n) {
      edge = lesser(position, n);
    } else {
      edge = plan.narrows<Order>() ? run_start<NarrowOrder>(position, plan.cut)
                                   : run_start<Order>(position, plan.cut);
    }
  }

  template <class Resting> UPSWEEP_FN i64 run_start(i64 inside, int cut) const {
    const auto planes = scratch.planes<typename Resting::Word, Payload>();
    const i64 earlier = inside - Tuning::stride;
    const i64 start = run_reach<-1, Resting>(planes, cut, inside, earlier);
    return start == earlier ? no_edge : start;
  }
};

} // namespace upsweep
