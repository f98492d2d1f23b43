// One pass of a large sort (sort/plan.cuh): a stable partition of all entries by one digit.
// Its tiles find their places as sort/digit_status.cuh says.
#pragma once

#include "../block/partition.cuh"
#include "../sort/digit_status.cuh"
#include "../sort/plan.cuh"

namespace upsweep {

template <class Tuning, class KeyOrder, class Input, class Output> struct SortPass {
  using Payload = typename Output::Payload;
  using WideTile = Partition<Tuning, typename KeyOrder::Word, Payload>;
  using NarrowTile =
      Choose<may_narrow<KeyOrder>, Partition<Tuning, u32, Payload, Tuning::narrow_items>, WideTile>;
  using Status = DigitStatus<Tuning>;
  using Offset = typename Status::Offset;
  static_assert(NarrowTile::tile_size >= WideTile::tile_size, "the status is sized for wide tiles");

  struct Shared {
    union {
      typename WideTile::Shared wide;
      typename NarrowTile::Shared narrow;
    };
    Offset digit_starts[radix];
    Offset slot_to_position[radix];
    u32 ticket;
  };

  Input input;
  Output output;
  Length length;
  PlanAddress plan_address;
  i64 status_address;
  Room scratch, spare;
  i64 index;

  UPSWEEP_FN void run(Shared& shared) const {
    const SortPlan& plan = plan_address.get();
    if (length.get() == 0 || index >= plan.passes) return;

    if (thread_index() < radix) {
      const u64 rotation = index == plan.passes - 1 ? plan.tallies.below_base : 0;
      shared.digit_starts[thread_index()] = plan.starts[index][thread_index()] + rotation;
    }
    if constexpr (may_narrow<KeyOrder>) {
      if (plan.narrows<KeyOrder>()) {
        return partition<NarrowOrder, NarrowTile>(shared, shared.narrow, 0,
                                                  Narrowed<Input>{input, plan.base},
                                                  Narrowed<Output>{output, plan.base});
      }
    }
    partition<KeyOrder, WideTile>(shared, shared.wide, plan.base, input, output);
  }

  template <class Order, class Tile, class Source, class Sink>
  UPSWEEP_FN void partition(Shared& shared, typename Tile::Shared& storage,
                            typename Order::Word base, const Source& source,
                            const Sink& sink) const {
    using Word = typename Order::Word;
    SortPlan& plan = plan_address.get();
    const Offset n = length.get();
    const int thread = thread_index(), shift = plan.shifts[index];
    const int steps_after = plan.steps_after(index);
    const auto digit = [=](Word word) { return digit_at<Word>(Order::rank(word) - base, shift); };
    const Word sorted_bits = (Word(1) << shift) - (Word(1) << plan.shifts[0]);
    const auto sorted_part = [=](Word word) { return (word - base) & sorted_bits; };
    const auto destination = [&](int slot, Word word) {
      const Offset rotated = shared.slot_to_position[digit(word)] + slot;
      return lesser<Offset>(rotated, rotated - n);
    };
    const auto planes = [&](bool in_scratch) {
      return Room(in_scratch ? scratch : spare).planes<Word, Payload>();
    };

    const Status status{status_address, static_cast<int>(index)};
    u32* const tickets = plan.tallies.tickets + index;
    if (thread == 0) shared.ticket = atomic_add(tickets, 1u);
    while (true) {
      sync_block();
      const u32 number = shared.ticket;
      const Offset begin = static_cast<Offset>(number) * Tile::tile_size;
      if (begin >= n) return;

      Tile tile(storage, lesser<Offset>(n - begin, Tile::tile_size));
      const auto load = [&](const auto& entries) {
        prefetch_later_tile<Tuning::prefetch_bytes, Tile::tile_size>(entries, begin, n);
        tile.load(from(entries, begin));
      };
      if (index == 0) {
        load(source);
      } else {
        load(planes(steps_after % 2 == 0));
      }

      const auto run = tile.count_digits(digit);
      if (thread < radix) status.post(number, Status::own_count, run.size);
      // Bare keys need only stay in the order of earlier passes, in which a warp's are often equal.
      tile.deal(is_present<Payload> || !tile.warp_ends_agree(sorted_part));
      if (thread < radix) {
        const Offset earlier = status.look_back(number);
        status.post(number, Status::running_count, earlier + run.size);
        shared.slot_to_position[thread] = shared.digit_starts[thread] + earlier - run.start;
      }
      sync_block();

      const u32 next = thread == 0 ? atomic_add(tickets, 1u) : 0;
      if (steps_after == 0) {
        tile.drain(sink, destination);
      } else {
        tile.drain(planes(steps_after % 2 == 1), destination);
      }
      if (thread == 0) shared.ticket = next;
    }
  }
};

} // namespace upsweep
