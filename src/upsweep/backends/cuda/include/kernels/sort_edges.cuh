// Divides the runs of the hybrid radix sort (sort/plan.cuh) into chunks for sort_finish.cuh.
//
// Chunk c starts where the run that holds position c * stride starts. So after its first run, a
// chunk has fewer than `stride` entries. If that run belongs to an earlier chunk, there is no chunk
// c. Each edge thus lies in a range of its own, and the edges increase whatever the entries are.
#pragma once

#include "../sort/plan.cuh"
#include "../sort/runs.cuh"

namespace upsweep {

template <class Tuning, class Order, class Payload> struct SortEdges {
  struct Shared {};

  Length length;
  PlanAddress plan_address;
  Workspace scratch;
  i64 edges_address;

  UPSWEEP_FN void run(Shared&) const {
    const SortPlan& plan = plan_address.get();
    const i64 n = length.get();
    const i64 chunk = static_cast<i64>(block_index()) * Tuning::threads + thread_index();
    if (n == 0 || plan.cut == 0 || chunk > divide_up<i64>(n, Tuning::stride)) return;

    const i64 position = chunk * Tuning::stride;
    i64& edge = global_pointer<i64>(edges_address)[chunk];
    if (position == 0 || position >= n) {
      edge = lesser(position, n);
    } else {
      edge = plan.narrows<Order>() ? run_start<NarrowOrder>(position, plan.cut)
                                   : run_start<Order>(position, plan.cut);
    }
  }

  template <class StoredOrder> UPSWEEP_FN i64 run_start(i64 inside, int cut) const {
    const auto planes = scratch.planes<typename StoredOrder::Word, Payload>();
    const i64 earlier = inside - Tuning::stride;
    const i64 start = run_bound<-1, StoredOrder>(planes, cut, inside, earlier);
    return start == earlier ? no_edge : start;
  }
};

} // namespace upsweep
