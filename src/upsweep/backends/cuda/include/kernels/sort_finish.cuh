// The local sort that ends the hybrid radix sort (sort/plan.cuh). A chunk of whole runs gets a
// bucket sort in shared memory if it fits and its keys are well spread, and otherwise a radix sort.
//
// Invariant: a block touches only its chunk's positions, in scratch and in the output.
#pragma once

#include "../block/range_sort.cuh"
#include "../block/spread_sort.cuh"
#include "../sort/plan.cuh"
#include "../sort/runs.cuh"

namespace upsweep {

template <class Tuning, class KeyOrder, class Output> struct SortFinish {
  using Payload = typename Output::Payload;
  static constexpr int capacity = SpreadSort<Tuning, KeyOrder, Payload>::capacity;
  static_assert(Tuning::stride <= capacity);

  template <class Order> union Storage {
    typename SpreadSort<Tuning, Order, Payload>::Shared in_shared;
    typename RangeSort<Tuning, Order, Payload>::Shared in_global;
  };
  struct Piece {
    i64 begin, count;
  };
  struct Shared {
    union {
      Storage<KeyOrder> wide;
      Storage<NarrowOrder> narrow;
    };
    Piece piece; // for the later methods, so that it takes no registers from the earlier
  };

  Output output;
  PlanAddress plan_address, second_address;
  Workspace scratch, spare;
  i64 chunks_address;

  UPSWEEP_FN void run(Shared& shared) const {
    const SortPlan& plan = plan_address.get();
    const bool starts_again = second_address.get().length != 0;
    if ((plan.digits.cut == 0) | starts_again) return;
    if constexpr (may_narrow<KeyOrder>) {
      if (plan.narrows<KeyOrder>()) {
        return finish(shared.narrow, shared.piece, plan.digits.cut,
                      Narrowed<Output>{output, plan.digits.base});
      }
    }
    finish(shared.wide, shared.piece, plan.digits.cut, output);
  }

  template <class Order, class Sink>
  UPSWEEP_FN void finish(Storage<Order>& storage, Piece& piece, int cut, const Sink& sink) const {
    using Word = typename Order::Word;
    using InShared = SpreadSort<Tuning, Order, Payload>;
    const auto planes = scratch.planes<Word, Payload>();
    const int chunks = divide_up<i64>(plan_address.get().length, Tuning::stride);

    for (int number = block_index(), rest = 0; number < chunks;) {
      const auto chunk = global_pointer<Chunk<Tuning::stride>>(chunks_address)[number];
      const i64 origin = plan_address.get().begin(), end = origin + chunk.end(number);

      // Only a chunk's first run can make it too long, so that run goes alone, and then the rest.
      const i64 begin = rest ? end - rest : origin + chunk.begin(number);
      const i64 inside = end - chunk.reach;
      const i64 stop =
          end - begin <= capacity ? end : run_bound<1, Order>(planes, cut, inside, end - 1) + 1;
      rest = end - stop;
      if (rest == 0) number += block_count();
      if (begin >= stop) continue;

      if (thread_index() == 0) piece = {begin, stop - begin};
      if (stop - begin > capacity ||

          !InShared::sort_by_value(storage.in_shared, planes.from(begin), stop - begin, opaque(cut),
                                   from(sink, begin))) {
        sync_block();
        if (piece.count > capacity ||
            !InShared::sort_by_run(storage.in_shared, planes.from(piece.begin), piece.count,
                                   opaque(cut), from(sink, piece.begin))) {
          sync_block();
          RangeSort<Tuning, Order, Payload>::sort(storage.in_global, planes.from(piece.begin),
                                                  spare.planes<Word, Payload>(piece.begin),
                                                  piece.count, from(sink, piece.begin));
        }
      }
      sync_block();
    }
  }
};

} // namespace upsweep
