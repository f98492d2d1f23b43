// Several steps in one launch, each of which sees all that the earlier ones wrote.
//
// Blocks draw tasks from one counter, and wait for the tasks of a phase, not for each other. Only
// running blocks hold tasks, so the grid need not be resident.
#pragma once

#include "block/scan.cuh"

namespace upsweep {

// In global memory. It is zero before and after a launch.
struct PhaseCounters {
  u32 drawn, done, arrivals;
  u32 own; // for the kernel to use
};

// All threads of all blocks make the same calls.
struct Phases {
  struct Shared {
    u32 task;
    bool is_last;
  };

  PhaseCounters& all;
  Shared& shared;
  u32 passed = 0; // the tasks of earlier phases

  UPSWEEP_FN void start() {
    if (thread_index() == 0) shared.task = atomic_add(&all.drawn, 1u);
    sync_block();
  }

  template <class Work> UPSWEEP_FN void run(u32 tasks, Work work) {
    take(tasks, work);
    passed += tasks;
    if (thread_index() == 0) {
      while (load_acquiring(&all.done) < passed) pause();
    }
    sync_block();
  }

  template <class Work> UPSWEEP_FN void finish(u32 tasks, Work work) {
    take(tasks, work);
    if (arrives_last(&all.arrivals, shared.is_last) && thread_index() == 0) all = {};
  }

  template <class Work> UPSWEEP_FN void take(u32 tasks, Work work) {
    UPSWEEP_NO_UNROLL
    for (u32 task; (task = shared.task - passed) < tasks;) {
      work(task);
      sync_block();
      if (thread_index() == 0) {
        const u32 next = atomic_add(&all.drawn, 1u); // in flight during the release
        add_releasing(&all.done, 1);
        shared.task = next;
      }
      sync_block();
    }
  }
};

// A task that calls `visit(i)` for its share of the numbers below `count`, a few at a time, with
// `fetch(i)` as a second argument.
template <int Threads, class Fetch, class Visit>
UPSWEEP_FN auto for_each_below(int count, Fetch fetch, Visit visit) {
  return [=](u32 task) {
    constexpr int batch = 4;
    const int step = block_count() * Threads;
    UPSWEEP_NO_UNROLL
    for (int first = task * Threads + thread_index(); first < count; first += batch * step) {
      decltype(fetch(0)) fetched[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) fetched[k] = fetch(lesser(first + k * step, count - 1));
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (first + k * step < count) visit(first + k * step, fetched[k]);
      }
    }
  };
}

} // namespace upsweep
