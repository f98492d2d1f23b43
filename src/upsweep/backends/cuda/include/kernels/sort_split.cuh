// The first pass of a sort that has heavy keys (sort/heavy_keys.cuh). Its digits have one more bit:
// the lower half of the buckets take light entries by their lowest digit, and the upper half take
// the heavy keys. Otherwise it works as sort_pass.cuh does.
#pragma once

#include "../block/partition.cuh"
#include "../sort/digit_status.cuh"
#include "../sort/plan.cuh"

namespace upsweep {

template <class Tuning, class KeyOrder, class Input, class Output> struct SortSplit {
  using Payload = typename Output::Payload;
  template <class Order>
  using Tile = Partition<Tuning, typename Order::Word, Payload, Tuning::items, digit_bits + 1>;
  using Status = DigitStatus<Tuning, 2 * radix>;
  using Offset = typename Status::Offset;
  static constexpr int tile_size = Tuning::threads * Tuning::items;
  static constexpr Offset heavy_bit = Offset{1} << (8 * sizeof(Offset) - 1); // of a destination
  static_assert(Tuning::threads == 2 * radix, "thread d handles digit d");

  template <class Order> struct Storage {
    typename Tile<Order>::Shared tile;
    typename Order::Word distances[radix];
  };
  struct Shared {
    union {
      Storage<KeyOrder> wide;
      Storage<NarrowOrder> narrow;
    };
    Offset digit_starts[2 * radix], slot_to_position[2 * radix];
    u32 tile_id;
  };

  template <class Light, class Heavy> struct Either {
    Light light;
    const Heavy& heavy;

    template <class Item> UPSWEEP_FN void store(Offset destination, const Item& entry) const {
      if (destination & heavy_bit) return heavy.store(destination - heavy_bit, entry);
      light.store(destination, entry);
    }
  };

  Input input;
  Output output;
  PlanAddress plan_address, second_address;
  i64 status_address;
  Workspace scratch, spare;

  UPSWEEP_FN void run(Shared& shared) const {
    const SortPlan& plan = plan_address.get();
    if (!plan.heavy.are_split) return;
    if constexpr (may_narrow<KeyOrder>) {
      if (plan.narrows<KeyOrder>()) {
        return split(shared, shared.narrow, 0, Narrowed<Input>{input, plan.digits.base},
                     Narrowed<Output>{output, plan.digits.base});
      }
    }
    split(shared, shared.wide, plan.digits.base, input, output);
  }

  template <class Order, class Source, class Sink>
  UPSWEEP_FN void split(Shared& shared, Storage<Order>& storage, typename Order::Word base,
                        const Source& source, const Sink& sink) const {
    using Word = typename Order::Word;
    using Stored = Planes<Word, Payload>;
    SortPlan& plan = plan_address.get();
    const int thread = thread_index();
    const Offset n = plan.length;
    const Cells cells = plan.heavy.cells;
    const bool copies_wait = plan.heavy.wait_in_scratch, to_scratch = plan.steps_after(0) % 2 == 1;
    u32* const tile_counter = plan.counters.passes.tile_counters;
    if (thread == 0) shared.tile_id = atomic_add(tile_counter, 1u);
    if (thread < radix) storage.distances[thread] = plan.heavy.distances[thread];
    shared.digit_starts[thread] = own_bucket(plan).start;

    const auto digit = [&](Word word) {
      const Word distance = Order::rank(word) - base;
      const u32 cell = cells.of(distance);
      return distance == storage.distances[cell] ? radix + cell : digit_at(distance, 0);
    };
    const auto destination = [&](int slot, Word word) {
      const u32 own = digit(word);
      // Only a stale pass meets this limit.
      const Offset position = lesser<Offset>(shared.slot_to_position[own] + slot, n - 1);
      return own < radix ? position : position | heavy_bit;
    };

    const Status status{status_address, 0};
    while (true) {
      sync_block();
      const u32 number = shared.tile_id;
      const Offset begin = static_cast<Offset>(number) * tile_size;
      if (begin >= n) return;

      Tile<Order> tile(storage.tile, lesser<Offset>(n - begin, tile_size));
      prefetch_later_tile<Tuning::prefetch_bytes, tile_size>(source, begin, n);
      tile.load(from(source, begin));
      const auto run = tile.count_digits(digit);
      status.publish(number, Status::own_count, run.size);
      tile.scatter(is_present<Payload>);
      const Offset earlier = status.look_back(number);
      status.publish(number, Status::running_count, earlier + run.size);
      shared.slot_to_position[thread] = shared.digit_starts[thread] + earlier - run.start;
      if (n - begin <= tile_size && thread + 1 < 2 * radix &&
          earlier + run.size != own_bucket(plan).size) {
        start_again(plan);
      }
      sync_block();

      const u32 next = thread == 0 ? atomic_add(tile_counter, 1u) : 0;
      const auto light = Workspace(to_scratch ? scratch : spare).planes<Word, Payload>();
      if (copies_wait) {
        const Stored waiting = scratch.planes<Word, Payload>();
        tile.template store_in_groups<Tuning::store_group>(Either<Stored, Stored>{light, waiting},
                                                           destination);
      } else {
        tile.template store_in_groups<Tuning::store_group>(Either<Stored, Sink>{light, sink},
                                                           destination);
      }
      if (thread == 0) shared.tile_id = next;
    }
  }

  UPSWEEP_FN static SortPlan::Bucket own_bucket(const SortPlan& plan) {
    if (thread_index() < radix) return plan.buckets[0][thread_index()];
    const int cell = thread_index() - radix;
    const HeavyPlaces<u64>& places = plan.heavy.places;
    const u64 lights = plan.heavy.wait_in_scratch ? plan.end() : places.lights_before[cell];
    return {lights + places.copies_before[cell], places.copies(cell)};
  }

  // The keys have changed since the histogram, so the second plan takes over. Blocks that see this
  // one half withdrawn still stay in bounds.
  UPSWEEP_FN void start_again(SortPlan& plan) const {
    store_relaxed(&plan.passes, 0u);
    store_relaxed(&plan.heavy.wait_in_scratch, 0u);
    store_relaxed(&second_address.get().length, plan.length);
  }
};

} // namespace upsweep
