// The Onesweep passes of the large sort (sort/plan.cuh), each a stable partition of all entries by
// one digit. Tiles find their offsets by look-back (sort/digit_status.cuh), and one launch runs all
// the passes (sort/progress.cuh).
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
    Offset length, count; // with and without the strays
    Offset low_strays;
    Progress progress;
  };

  Input input;
  Output output;
  PlanAddress plan_address;
  i64 status_address;
  Workspace scratch, spare;

  UPSWEEP_FN void run(Shared& shared) const {
    SortPlan& plan = plan_address.get();
    shared.progress.start(plan.counters.passes);
    if (thread_index() == warp_size) {
      shared.count = plan.end() - plan.begin();
      shared.length = plan.length;
      shared.low_strays = plan.begin();
    }
    sort(shared);
    if (restores_strays(shared) && !shared.progress.is_stale &&
        thread_index() < shared.length - shared.count) {
      const i64 position = plan.strays.positions[thread_index()];
      output.store(plan.strays.destinations[thread_index()], input.load(position));
    }
    if (!shared.progress.must_copy) return;
    copy_unsorted<Tuning::threads>(input, output, 0, shared.length);
    if (thread_index() == 0) plan.digits.cut = 0; // which leaves nothing to finish
  }

  // That block awaits the last pass too, since the output may be one of its workspaces.
  UPSWEEP_FN static bool restores_strays(const Shared& shared) {
    return block_index() == 0 && shared.count < shared.length;
  }

  UPSWEEP_FN void sort(Shared& shared) const {
    const SortPlan& plan = plan_address.get();
    if constexpr (may_narrow<KeyOrder>) {
      if (plan.narrows<KeyOrder>()) {
        return run_passes<NarrowOrder, NarrowTile>(shared, shared.narrow, 0,
                                                   Narrowed<Input>{input, plan.digits.base},
                                                   Narrowed<Output>{output, plan.digits.base});
      }
    }
    run_passes<KeyOrder, WideTile>(shared, shared.wide, plan.digits.base, input, output);
  }

  template <class Order, class Tile, class Source, class Sink>
  UPSWEEP_FN void run_passes(Shared& shared, typename Tile::Shared& storage,
                             typename Order::Word base, const Source& source,
                             const Sink& sink) const {
    SortPlan& plan = plan_address.get();
    UPSWEEP_NO_UNROLL
    for (int index = 0;; ++index) {
      const int passes_left = plan.passes - index;
      if (passes_left > 0 && thread_index() < radix) {
        const u64 rotation = passes_left == 1 ? plan.counters.below_base : 0;
        shared.digit_starts[thread_index()] = plan.buckets[index][thread_index()].start + rotation;
      }
      sync_block();
      if (passes_left == 0 || shared.progress.is_stale) return;
      partition<Order, Tile>(shared, storage, index, base, source, sink);
      shared.progress.end_pass(plan.counters.passes, index,
                               index + 1 == plan.passes && !restores_strays(shared),
                               divide_up<Offset>(shared.count, Tile::tile_size));
    }
  }

  template <class Order, class Tile, class Source, class Sink>
  UPSWEEP_FN void partition(Shared& shared, typename Tile::Shared& storage, int index,
                            typename Order::Word base, const Source& source,
                            const Sink& sink) const {
    using Word = typename Order::Word;
    SortPlan& plan = plan_address.get();
    const Offset n = shared.length;
    const Offset& count = shared.count; // a register for it would spill
    const int thread = thread_index(), shift = plan.shifts[index];
    const int steps_after = plan.steps_after(index);
    const Scale scale = plan.digits.scale;
    const auto distance = [=](Word word) -> Word { return scale.of(Order::rank(word)) - base; };
    const auto digit = [=](Word word) { return digit_at(distance(word), shift); };
    const Word sorted_bits = (Word(1) << shift) - (Word(1) << plan.shifts[0]);
    const auto sorted_part = [=](Word word) { return distance(word) & sorted_bits; };
    const auto destination = [&](int slot, Word word) {
      const Offset rotated = shared.slot_to_position[digit(word)] + slot;
      return lesser<Offset>(rotated, rotated - n);
    };
    const auto planes = [&](bool in_scratch) {
      return Workspace(in_scratch ? scratch : spare).planes<Word, Payload>();
    };

    const Status status{status_address, index};
    u32* const tile_counters = plan.counters.passes.tile_counters + index;
    while (true) {
      sync_block();
      const u32 number = shared.progress.tile_id;
      const Offset begin = static_cast<Offset>(number) * Tile::tile_size;
      if (begin >= count) return;

      Tile tile(storage, lesser<Offset>(count - begin, Tile::tile_size));
      const auto stored = planes(steps_after % 2 == 0);
      Offset first = begin + shared.low_strays;
      bool is_stored = index > 0;
      if (__builtin_expect(!is_stored && count < n, false)) {
        is_stored = skip_strays(source, stored, begin, tile.count, n - count, first);
      }
      const auto load = [&](const auto& entries) {
        prefetch_later_tile<Tuning::prefetch_bytes, Tile::tile_size>(entries, first, n);
        tile.load(from(entries, first));
      };
      if (!is_stored) {
        load(source);
      } else {
        load(stored);
      }

      const auto run = tile.count_digits(digit);
      if (thread < radix) status.publish(number, Status::own_count, run.size);
      // Keys alone need only keep the order of earlier digits, in which a warp's are often equal.
      tile.scatter(is_present<Payload> || !tile.warp_ends_agree(sorted_part));
      if (thread < radix) {
        const Offset earlier = status.look_back(number);
        status.publish(number, Status::running_count, earlier + run.size);
        const Offset start = shared.digit_starts[thread] + earlier;
        const Offset offset = start - run.start + (start < run.start ? n : 0);
        // Only a stale pass meets this limit, which keeps its destinations in bounds.
        shared.slot_to_position[thread] = lesser<Offset>(offset, 2 * n - tile.count);
        if (count - begin <= Tile::tile_size && thread + 1 < radix &&
            earlier + run.size != plan.buckets[index][thread].size) {
          shared.progress.is_stale = true;
        }
      }
      sync_block();

      const u32 next = thread == 0 ? atomic_add(tile_counters, 1u) : 0;
      if (steps_after == 0) {
        tile.template store_in_groups<Tuning::store_group>(sink, destination);
      } else {
        tile.template store_in_groups<Tuning::store_group>(planes(steps_after % 2 == 1),
                                                           destination);
      }
      if (thread == 0) shared.progress.tile_id = next;
      if (thread == 0) ++shared.progress.tiles_done;
    }
  }

  // For a tile of the first pass, whose entries start at `begin` if strays are not counted. If none
  // lies among them, sets `first` to their position in the source. Otherwise copies them to the
  // idle workspace, from `first` on, and returns true.
  template <class Source, class Planes>
  UPSWEEP_FN bool skip_strays(const Source& source, const Planes& idle, Offset begin, int size,
                              int strays, Offset& first) const {
    constexpr int batch = 4; // loads in flight
    const auto position = [&](int slot) {
      return plan_address.get().strays.position_of(begin + lesser(slot, size - 1), strays);
    };
    if (position(size) - position(0) < size) {
      first = position(0);
      return false;
    }
    UPSWEEP_NO_UNROLL
    for (int slot = thread_index(); slot < size; slot += batch * Tuning::threads) {
      Offset positions[batch];
      typename Planes::Item entries[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) positions[k] = position(slot + k * Tuning::threads);
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) entries[k] = source.load(positions[k]);
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const int own = slot + k * Tuning::threads;
        if (own < size) idle.store(first + own, entries[k]);
      }
    }
    sync_block();
    return true;
  }
};

} // namespace upsweep
