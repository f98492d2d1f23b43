// The first key and the total of each run, in one pass over memory.
//
// It is a compaction of the runs' heads (see compact.cuh) that also keeps a running total, so items
// never rest in shared memory. Beside each head's key, a warp notes the total of the run that the
// head closes. Only the first such total can lack a beginning, which the look-back supplies.
//
// Invariants:
// - Position 0 is a head.
// - The order of operations depends on the item types and the position alone.
#pragma once

#include "../lookback.cuh"
#include "../prefetch.cuh"
#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Heads, class Values, class Operator, class OutKeys, class OutTotals,
          class Count>
struct ReduceRuns {
  using Flagged = typename Heads::Item;
  using Key = decltype(Flagged::rest);
  using Value = typename Values::Item;
  static constexpr int threads = Tuning::threads, items = Tuning::items, batch = Tuning::batch;
  static constexpr int tile_size = threads * items, part_size = warp_size * items;
  static constexpr int warps = threads / warp_size, width = lesser(pack_within<Value>(32), 4);
  static_assert(items % batch == 0 && batch % width == 0);

  // One or more adjacent items.
  struct Stretch {
    i64 heads;
    Value open; // the total from its last head on, or of all of it
  };
  using EarlierTiles = LookBack<Stretch, threads, Tuning::level_bits>;

  struct Part {
    Key keys[part_size];
    Value closed[part_size];
    Stretch whole;
    bool opens_with_head; // then closed[0] has no items
  };
  struct Shared {
    Part parts[warps];
    typename EarlierTiles::Shared earlier_tiles;
  };

  // What a warp has seen of its part so far. It is the same in every lane.
  struct Progress {
    int heads;
    Total<Value> open;
  };

  Heads heads;
  Values values;
  Operator combine;
  OutKeys out_keys;
  OutTotals out_totals;
  Count count;
  Length length;
  i64 limit;
  EarlierTiles earlier_tiles;

  UPSWEEP_FN void run(Shared& shared) const {
    const u32 tile = earlier_tiles.take_tile(shared.earlier_tiles);
    const i64 begin = static_cast<i64>(tile) * tile_size, n = length.get();
    if (n == 0 && tile == 0 && thread_index() == 0) count.store(0, {0});
    if (begin >= n) return;
    prefetch_later_tile<Tuning::prefetch_bytes / 2, tile_size>(heads, begin, n);
    prefetch_later_tile<Tuning::prefetch_bytes / 2, tile_size>(values, begin, n);

    const int warp = warp_index(), tile_count = lesser<i64>(n - begin, tile_size);
    Part& part = shared.parts[warp];
    const Progress own = read(part, begin + warp * part_size, tile_count - warp * part_size);
    if (lane_index() == 0) part.whole = {own.heads, own.open.value};
    sync_block();

    const auto join = [&](const Stretch& left, const Stretch& right) -> Stretch {
      return {left.heads + right.heads, right.heads ? right.open : combine(left.open, right.open)};
    };
    Total<Stretch> in_tile{}, before_warp{};
    for (int other = 0; other * part_size < tile_count; ++other) {
      if (other == warp) before_warp = in_tile;
      in_tile.append(join, shared.parts[other].whole);
    }
    const bool is_last = begin + tile_size >= n;
    auto before = earlier_tiles.before(shared.earlier_tiles, tile, is_last, in_tile.value, join);

    if (is_last && thread_index() == 0) {
      const Stretch all = before.present ? join(before.value, in_tile.value) : in_tile.value;
      count.store(0, {all.heads});
      if (all.heads <= limit) out_totals.store(all.heads - 1, all.open);
    }
    before.append(join, before_warp);
    write(part, own.heads, before);
  }

  UPSWEEP_FN Progress read(Part& part, i64 begin, int size) const {
    Progress progress{};
    if (size < part_size) {
      UPSWEEP_NO_UNROLL
      for (int row = 0; row < size; row += warp_size) {
        const int i = row + lane_index();
        const Pack<Flagged, 1> flagged{i < size ? heads.load(begin + i) : Flagged{}};
        const Pack<Value, 1> value{i < size ? values.load(begin + i) : Value{}};
        take_row(part, flagged, value, lesser(size - row, warp_size), progress);
      }
      return progress;
    }

    UPSWEEP_NO_UNROLL
    for (int row = 0; row < items; row += batch) {
      const i64 first = begin + row * warp_size + lane_index() * width;
      Pack<Flagged, width> flagged[batch / width];
      Pack<Value, width> value[batch / width];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch / width; ++k) {
        flagged[k] = load_pack<width>(heads, first + k * warp_size * width);
        value[k] = load_pack<width>(values, first + k * warp_size * width);
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < batch / width; ++k)
        take_row(part, flagged[k], value[k], warp_size, progress);
    }
    return progress;
  }

  // Takes one pack from each of the first `lanes` lanes. With fewer than all, packs hold one item.
  template <int Width>
  UPSWEEP_FN void take_row(Part& part, const Pack<Flagged, Width>& flagged,
                           const Pack<Value, Width>& value, int lanes, Progress& progress) const {
    const int lane = lane_index();
    int rank = progress.heads;
    u32 lanes_with_head = 0;
    Value open = value.items[0];
    UPSWEEP_UNROLL
    for (int k = 0; k < Width; ++k) {
      const bool is_head = flagged.items[k].first;
      const u32 voters = ballot(is_head);
      rank += count_ones(voters & lower_lanes());
      progress.heads += count_ones(voters);
      lanes_with_head |= voters;
      if (k > 0) open = is_head ? value.items[k] : combine(open, value.items[k]);
    }

    // Extend each lane's open total back to the nearest head, in this row or an earlier one.
    const u32 heads_so_far = lanes_with_head << (warp_size - 1 - lane);
    const int reach = lane < lanes ? lesser(leading_zeros(heads_so_far), lane) : 0;
    UPSWEEP_UNROLL
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const Value earlier = shuffle_up(open, distance);
      if (distance <= reach) open = combine(earlier, open);
    }
    if (!heads_so_far && progress.open.present && lane < lanes) {
      open = combine(progress.open.value, open);
    }

    Total<Value> running{shuffle_up(open, 1), true};
    if (lane == 0) running = progress.open;
    if (!running.present) part.opens_with_head = flagged.items[0].first;
    progress.open = {shuffle(open, lanes - 1), true};
    UPSWEEP_UNROLL
    for (int k = 0; k < Width; ++k) {
      if (flagged.items[k].first) {
        part.keys[rank] = flagged.items[k].rest;
        part.closed[rank++] = running.value;
        running.present = false;
      }
      if (k + 1 < Width) running.append(combine, value.items[k]);
    }
  }

  UPSWEEP_FN void write(const Part& part, int own_heads, const Total<Stretch>& before) const {
    const i64 first_run = before.present ? before.value.heads : 0;
    for (int i = lane_index(); i < own_heads && first_run + i <= limit; i += warp_size) {
      const i64 run = first_run + i;
      if (run < limit) out_keys.store(run, part.keys[i]);
      if (run == 0) continue;
      Value total = part.closed[i];
      if (i == 0)
        total = part.opens_with_head ? before.value.open : combine(before.value.open, total);
      out_totals.store(run - 1, total);
    }
  }
};

} // namespace upsweep
