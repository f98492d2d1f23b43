// The passes of segmented Onesweep (sort/long_plan.cuh), each a stable partition of every long
// segment by one digit. One launch runs them all (sort/progress.cuh).
//
// A segment's first tile publishes an inclusive prefix that includes where each digit starts. So a
// look-back (sort/digit_status.cuh) gives an offset within the segment, and never leaves it.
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
  static constexpr int group = Tuning::store_group;
  static constexpr int prefetch_tiles =
      Tuning::prefetch_bytes / sizeof(Entry<Word, Payload>) / Tile::tile_size;

  struct Shared {
    typename Tile::Shared tile;
    Offset digit_starts[radix]; // for the first and the last tile of a segment
    Offset slot_to_offset[radix];
    BlockScan<Offset, Tuning::threads> block;
    // Stored here, as the tile needs every register.
    i64 segment_start;
    Offset last_offset; // at which this tile still fits in the segment
    bool is_last;
    Progress progress;
  };

  Input input;
  Output output;
  LongPlan<Tuning> plan;
  Workspace scratch, spare;

  UPSWEEP_FN void run(Shared& shared) const {
    if (block_index() >= plan.tile_count()) return;
    u32 pending = plan.digits_to_sort();
    Progress& progress = shared.progress;
    progress.start(plan.totals().passes);
    sync_block();
    UPSWEEP_NO_UNROLL
    for (int index = 0; pending && !progress.is_stale; ++index, pending &= pending - 1) {
      for (; progress.tile_id < plan.tile_count(); sync_block()) {
        partition(shared, progress.tile_id, index, lowest_one(pending), count_ones(pending) - 1);
      }
      progress.end_pass(plan.totals().passes, index, count_ones(pending) == 1, plan.tile_count());
      sync_block();
    }

    UPSWEEP_NO_UNROLL
    for (u32 number = 0; progress.must_copy && number < plan.tile_count(); ++number) {
      const LongTile tile = plan.tile(number);
      const i64 begin = tile.segment_start + tile.offset;
      copy_unsorted<Tuning::threads>(input, output, begin, begin + tile.count);
    }
  }

  // The last pass reads from scratch, so the output is free to be the others' second buffer.
  UPSWEEP_FN auto planes(int passes_after, i64 segment_start) const {
    return Workspace(passes_after % 2 ? scratch : spare).planes<Word, Payload>(segment_start);
  }

  UPSWEEP_FN void partition(Shared& shared, u32 number, int index, int digit_number,
                            int passes_after) const {
    const int thread = thread_index(), shift = digit_number * digit_bits;
    const auto digit = [=](Word word) { return digit_at(Order::rank(word), shift); };
    const auto sorted_part = [=](Word word) { return word & ((Word(1) << shift) - 1); };
    const Status status{plan.status_address, index};

    const LongTile own = plan.tile(number);
    const bool is_first = own.offset == 0, is_last = own.offset + own.count == own.segment_size;
    if (thread == 0) {
      shared.segment_start = own.segment_start;
      shared.last_offset = own.segment_size - own.count;
      shared.is_last = is_last;
    }
    if (is_first || is_last) {
      const Offset size = thread < radix ? plan.counts(own.segment, digit_number)[thread] : 0;
      const Offset start = shared.block.exclusive_sum(size);
      if (thread < radix) shared.digit_starts[thread] = start;
    }

    Tile tile(shared.tile, own.count);
    if (index == 0) {
      tile.load(from(input, own.segment_start + own.offset));
    } else {
      tile.load(planes(passes_after + 1, own.segment_start).from(own.offset));
    }
    if (prefetch_tiles > 0 && thread == 0)
      prefetch_tile(number + prefetch_tiles, index, passes_after);

    const auto run = tile.count_digits(digit);
    if (thread < radix) {
      const Offset start = is_first ? shared.digit_starts[thread] : 0;
      status.publish(number, is_first ? Status::running_count : Status::own_count,
                     start + run.size);
    }
    // Keys alone need only keep the order of earlier digits, in which a warp's are often equal.
    tile.scatter(is_present<Payload> || !tile.warp_ends_agree(sorted_part));
    if (thread < radix) {
      const Offset earlier = is_first ? shared.digit_starts[thread] : status.look_back(number);
      status.publish(number, Status::running_count, earlier + run.size);
      // Only a stale pass meets this limit, which keeps its destinations in the segment.
      shared.slot_to_offset[thread] =
          lesser(earlier - run.start, shared.last_offset) + skew(shared);
      if (shared.is_last && thread + 1 < radix &&
          earlier + run.size != shared.digit_starts[thread + 1]) {
        shared.progress.is_stale = true;
      }
    }
    sync_block();

    const u32 next = thread == 0 ? atomic_add(plan.totals().passes.tile_counters + index, 1u) : 0;
    const auto destination = [&](int slot, Word word) -> Offset {
      return shared.slot_to_offset[digit(word)] + slot;
    };
    const i64 start = shared.segment_start;
    if (passes_after == 0) {
      tile.template store_in_groups<group>(from(output, start - skew(shared)), destination);
    } else {
      tile.template store_in_groups<group>(planes(passes_after, start).from(-skew(shared)),
                                           destination);
    }
    if (thread == 0) ++shared.progress.tiles_done;
    if (thread == 0) shared.progress.tile_id = next;
  }

  // Destinations count from this far before the segment, so that groups are those of the memory.
  UPSWEEP_FN static int skew(const Shared& shared) { return shared.segment_start & (group - 1); }

  UPSWEEP_FN void prefetch_tile(u32 number, int index, int passes_after) const {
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
