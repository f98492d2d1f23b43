// The passes of a large sort (sort/plan.cuh), each a stable partition of all entries by one digit.
// Its tiles find their places as sort/digit_status.cuh says.
//
// One launch runs them all. Between two passes a block waits for the tiles, not for the other
// blocks. Only running blocks hold tiles, so the grid need not be resident all at once.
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
    Offset length;
    u32 ticket, tiles_done;
  };

  Input input;
  Output output;
  Length length;
  PlanAddress plan_address;
  i64 status_address;
  Room scratch, spare;

  UPSWEEP_FN void run(Shared& shared) const {
    const SortPlan& plan = plan_address.get();
    if (length.get() == 0) return;
    if (thread_index() == 0) shared.length = length.get();
    sync_block();
    if constexpr (may_narrow<KeyOrder>) {
      if (plan.narrows<KeyOrder>()) {
        return run_passes<NarrowOrder, NarrowTile>(shared, shared.narrow, 0,
                                                   Narrowed<Input>{input, plan.base},
                                                   Narrowed<Output>{output, plan.base});
      }
    }
    run_passes<KeyOrder, WideTile>(shared, shared.wide, plan.base, input, output);
  }

  template <class Order, class Tile, class Source, class Sink>
  UPSWEEP_FN void run_passes(Shared& shared, typename Tile::Shared& storage,
                             typename Order::Word base, const Source& source,
                             const Sink& sink) const {
    SortPlan& plan = plan_address.get();
    if (thread_index() == 0) shared.ticket = atomic_add(plan.tallies.tickets, 1u);
    UPSWEEP_NO_UNROLL
    for (int index = 0;; ++index) {
      if (thread_index() < radix) {
        const u64 rotation = index + 1 == plan.passes ? plan.tallies.below_base : 0;
        shared.digit_starts[thread_index()] = plan.starts[index][thread_index()] + rotation;
      }
      if (thread_index() == 0) shared.tiles_done = 0;
      partition<Order, Tile>(shared, storage, index, base, source, sink);
      if (index + 1 == plan.passes) return;
      sync_block();
      await_pass(shared, index, divide_up<Offset>(shared.length, Tile::tile_size));
    }
  }

  // Returns, at the next barrier, once every tile of the pass is written.
  UPSWEEP_FN void await_pass(Shared& shared, int index, u32 tiles) const {
    SortPlan::Tallies& tallies = plan_address.get().tallies;
    if (thread_index() == warp_size) shared.ticket = atomic_add(tallies.tickets + index + 1, 1u);
    if (thread_index() != 0) return;
    add_releasing(tallies.tiles_done + index, shared.tiles_done);
    while (load_acquiring(tallies.tiles_done + index) < tiles) pause();
  }

  template <class Order, class Tile, class Source, class Sink>
  UPSWEEP_FN void partition(Shared& shared, typename Tile::Shared& storage, int index,
                            typename Order::Word base, const Source& source,
                            const Sink& sink) const {
    using Word = typename Order::Word;
    SortPlan& plan = plan_address.get();
    const Offset n = shared.length;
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

    const Status status{status_address, index};
    u32* const tickets = plan.tallies.tickets + index;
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
        tile.template drain_in_groups<Tuning::store_group>(sink, destination);
      } else {
        tile.template drain_in_groups<Tuning::store_group>(planes(steps_after % 2 == 1),
                                                           destination);
      }
      if (thread == 0) shared.ticket = next;
      if (thread == 0) ++shared.tiles_done;
    }
  }
};

} // namespace upsweep
