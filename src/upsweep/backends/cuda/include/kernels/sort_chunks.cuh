// Divides the runs of the hybrid radix sort (sort/plan.cuh) into chunks for sort_finish.cuh.
//
// If nearly every run should be copies of one key, as with skewed ids, all entries are copied to
// the output instead, and the chunks hold only the runs that prove unsorted.
//
// Invariant: either no two chunks overlap and none is longer than `longest`, or the second plan
// takes over.
#pragma once

#include "../sort/plan.cuh"
#include "../sort/runs.cuh"

namespace upsweep {

template <class Tuning, class KeyOrder, class Output> struct SortChunks {
  using Payload = typename Output::Payload;
  using Listed = Chunk<Tuning::stride>;
  static constexpr int threads = Tuning::threads, items = Tuning::items, stride = Tuning::stride;
  struct Shared {};

  Output output;
  PlanAddress plan_address, second_address;
  Workspace scratch;
  i64 chunks_address; // all empty at first
  i64 longest;

  UPSWEEP_FN void run(Shared&) const {
    const SortPlan& plan = plan_address.get();
    if (plan.digits.cut == 0) return;
    if constexpr (may_narrow<KeyOrder>) {
      if (plan.narrows<KeyOrder>()) return divide<NarrowOrder>(plan);
    }
    if constexpr (KeyOrder::bits == 64) {
      if (plan.runs_are_equal) return copy_and_list_unsorted(plan);
    }
    divide<KeyOrder>(plan);
  }

  UPSWEEP_FN Listed& chunk(i64 number) const {
    return global_pointer<Listed>(chunks_address)[number];
  }
  UPSWEEP_FN void start_again(const SortPlan& plan) const {
    store_relaxed(&second_address.get().length, plan.length);
  }

  // Each lane finds where a chunk begins, which is also where the previous lane's ends.
  template <class Order> UPSWEEP_FN void divide(const SortPlan& plan) const {
    constexpr int each = warp_size - 1;
    const auto planes = scratch.planes<typename Order::Word, Payload>().from(plan.begin());
    const i64 n = plan.end() - plan.begin();
    for (i64 first = (warp_index() * block_count() + block_index()) * each; first * stride < n;
         first += block_count() * (threads / warp_size * each)) {
      const i64 number = first + lane_index(), position = number * stride;
      const i64 begin =
          position < n ? run_bound<-1, Order>(planes, plan.digits.cut, position, 0) : n;
      const i64 end = shuffle_down(begin, 1);
      if (lane_index() == each || position >= n || begin == end) continue;
      if (end <= position || end - begin > longest) start_again(plan);
      chunk(number) = Listed::of(number, begin, end);
    }
  }

  UPSWEEP_FN void copy_and_list_unsorted(const SortPlan& plan) const {
    using Word = typename KeyOrder::Word;
    const auto planes = scratch.planes<Word, Payload>().from(plan.begin());
    const auto sink = from(output, plan.begin());
    const i64 n = plan.end() - plan.begin(), step = i64{threads * items} * block_count();
    for (i64 first = i64{threads * items} * block_index() + thread_index(); first < n;
         first += step) {
      Entry<Word, Payload> entries[items];
      u32 descents = 0;
      UPSWEEP_UNROLL
      for (int row = 0; row < items; ++row) {
        const i64 i = lesser(first + row * threads, n - 1);
        entries[row] = planes.load(i);
        const Word before = KeyOrder::rank(planes.load(greater<i64>(i - 1, 0)).word);
        descents |= (KeyOrder::rank(entries[row].word) < before) << row;
      }
      UPSWEEP_UNROLL
      for (int row = 0; row < items; ++row) {
        if (first + row * threads < n) sink.store(first + row * threads, entries[row]);
      }
      for (; descents; descents &= descents - 1) {
        list_run(plan, planes, lesser(first + lowest_one(descents) * threads, n - 1), n);
      }
    }
  }

  template <class Planes>
  UPSWEEP_FN void list_run(const SortPlan& plan, const Planes& planes, i64 descent, i64 n) const {
    if (load_relaxed(&second_address.get().length) != 0) return;
    const i64 begin = run_bound<-1, KeyOrder>(planes, plan.digits.cut, descent, 0, 1);
    const i64 last = run_bound<1, KeyOrder>(planes, plan.digits.cut, descent, n - 1, 1);
    // A descent between two runs means that the keys have changed.
    if (begin == descent || last - begin >= longest - stride) return start_again(plan);
    const Listed run = Listed::of(last / stride, begin, last + 1);
    atomic_max(&chunk(last / stride).back, run.back);
    atomic_max(&chunk(last / stride).reach, run.reach);
  }
};

} // namespace upsweep
