// One pass over the long segments (sort/long_plan.cuh): a stable partition of each by one digit.
//
// A segment's first tile posts where each digit starts as if earlier tiles had counted that much.
// So a look back (sort/digit_status.cuh) gives a place within the segment, and never leaves it.
#pragma once

#include "../block/partition.cuh"
#include "../sort/digit_status.cuh"
#include "../sort/long_plan.cuh"

namespace upsweep {

template <class Tuning, class Order, class Input, class Output> struct SortLongPass {
  using Word = typename Order::Word;
  using Payload = typename Output::Payload;
  using Tile = Partition<Tuning, Word, Payload>;
  using Status = DigitStatus<Tuning>;
  using Offset = typename Status::Offset;
  static constexpr int prefetch_tiles =
      Tuning::prefetch_bytes / sizeof(Entry<Word, Payload>) / Tile::tile_size;

  struct Shared {
    typename Tile::Shared tile;
    Offset slot_to_offset[radix];
    BlockScan<Offset, Tuning::threads> block;
    i64 segment_start; // kept here, as the tile needs every register
    u32 ticket;
  };

  Input input;
  Output output;
  LongPlan<Tuning> plan;
  Room scratch, spare;
  i64 index;

  UPSWEEP_FN void run(Shared& shared) const {
    u32 pending = plan.digits_to_sort();
    for (int done = 0; done < index; ++done) pending &= pending - 1;
    if (pending == 0 || block_index() >= plan.tile_count()) return;

    u32* const tickets = plan.totals().tickets + index;
    if (thread_index() == 0) shared.ticket = atomic_add(tickets, 1u);
    while (true) {
      sync_block();
      if (shared.ticket >= plan.tile_count()) return;
      partition(shared, shared.ticket, lowest_one(pending), count_ones(pending) - 1, tickets);
    }
  }

  // The last pass reads from scratch, so the output is free to be the others' spare room.
  UPSWEEP_FN auto planes(int passes_after, i64 segment_start) const {
    return Room(passes_after % 2 ? scratch : spare).planes<Word, Payload>(segment_start);
  }

  UPSWEEP_FN void partition(Shared& shared, u32 number, int digit_number, int passes_after,
                            u32* tickets) const {
    const int thread = thread_index(), shift = digit_number * digit_bits;
    const auto digit = [=](Word word) { return digit_at(Order::rank(word), shift); };
    const auto sorted_part = [=](Word word) { return word & ((Word(1) << shift) - 1); };
    const Status status{plan.status_address, static_cast<int>(index)};

    const LongTile own = plan.tile(number);
    const bool is_first = own.offset == 0;
    if (thread == 0) shared.segment_start = own.segment_start;
    if (is_first) {
      const Offset size = thread < radix ? plan.counts(own.segment, digit_number)[thread] : 0;
      const Offset start = shared.block.exclusive_sum(size);
      if (thread < radix) shared.slot_to_offset[thread] = start;
    }

    Tile tile(shared.tile, own.count);
    if (index == 0) {
      tile.load(from(input, own.segment_start + own.offset));
    } else {
      tile.load(planes(passes_after + 1, own.segment_start).from(own.offset));
    }
    if (prefetch_tiles > 0 && thread == 0) prefetch_tile(number + prefetch_tiles, passes_after);

    const auto run = tile.count_digits(digit);
    if (thread < radix) {
      const Offset start = is_first ? shared.slot_to_offset[thread] : 0;
      status.post(number, is_first ? Status::running_count : Status::own_count, start + run.size);
    }
    // Bare keys need only stay in the order of earlier passes, in which a warp's are often equal.
    tile.deal(is_present<Payload> || !tile.warp_ends_agree(sorted_part));
    if (thread < radix) {
      const Offset earlier = is_first ? shared.slot_to_offset[thread] : status.look_back(number);
      status.post(number, Status::running_count, earlier + run.size);
      shared.slot_to_offset[thread] = earlier - run.start;
    }
    sync_block();

    const u32 next = thread == 0 ? atomic_add(tickets, 1u) : 0;
    const auto destination = [&](int slot, Word word) -> Offset {
      return shared.slot_to_offset[digit(word)] + slot;
    };
    if (passes_after == 0) {
      tile.drain(from(output, shared.segment_start), destination);
    } else {
      tile.drain(planes(passes_after, shared.segment_start), destination);
    }
    if (thread == 0) shared.ticket = next;
  }

  UPSWEEP_FN void prefetch_tile(u32 number, int passes_after) const {
    if (number >= plan.tile_count()) return;
    const LongTile later = plan.tile(number);
    if (index == 0) {
      prefetch(input, later.segment_start + later.offset, later.count);
    } else {
      prefetch(planes(passes_after + 1, later.segment_start), later.offset, later.count);
    }
  }
};

} // namespace upsweep
