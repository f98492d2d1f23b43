// Reduces each column of segments of rows, whatever their lengths.
//
// From its start, a segment is cut into blocks of `chunk` rows, those into groups of `chunk`
// blocks, and so on. A launch for each level reduces the blocks that are not their segment's last.
// Each holds just one row whose number is a multiple of its length, and is kept at the quotient.
// The last launch reduces each segment's last block at each level, from the lowest. A thread takes
// one pack of columns. The lengths are powers of two, so float sums keep their order
// (sum/order.cuh).
#pragma once

#include "../operators.cuh"
#include "../segments.cuh"
#include "../sum/serial.cuh"
#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Source, class Operator, class Init, class Empty, class Out,
          class Segmentation>
struct ReduceSegments {
  using Item = typename Source::Item;
  static constexpr int chunk = Tuning::chunk, bits = log2_of(chunk);
  static constexpr int batch = Tuning::batch, width = Tuning::width;
  using Part = Pack<Item, width>;
  struct Shared {};

  Source source;
  Operator combine;
  Init init;
  Empty empty;
  Out out;
  Segmentation segments;
  Length length; // of the result, in scalars
  i64 rows, columns;
  i64 level; // of the blocks to reduce, from 1; or 0 for the segments
  i64 blocks_address;

  UPSWEEP_FN void run(Shared&) const {
    const u64 own = static_cast<u64>(block_index()) * Tuning::threads + thread_index();
    const i64 task = own / (static_cast<u64>(columns) / width);
    const i64 column = own * width - task * columns;
    level ? reduce_block(task, column) : reduce_segment(task, column);
  }

  UPSWEEP_FN void reduce_block(i64 block, i64 column) const {
    const int shift = level * bits;
    const i64 row = block << shift;
    if (row >= segments.end()) return;
    const bool warp_agrees = columns / width % warp_size == 0;
    const i64 segment =
        warp_agrees ? segments.holding(row) : segments.search({0, 0, segments.count - 1, 0}, row);
    const i64 head = segments.bound(segment), start = head + ((row - head) >> shift << shift);
    if (start + (1ll << shift) >= segments.bound(segment + 1)) return;
    const Part total = reduce_parts(level - 1, start, chunk, column, {});
    write_pack(blocks_of(level) + block * columns + column, total);
  }

  UPSWEEP_FN void reduce_segment(i64 segment, i64 column) const {
    if (segment >= segments.count) return;
    const i64 head = segments.bound(segment), last = segments.bound(segment + 1) - head - 1;
    const i64 place = segment * columns + column;
    if (last < 0) {
      if constexpr (is_given<Empty>) {
        if (place < length.get()) store_pack(out, place, load_pack<width>(empty, place));
      }
      return;
    }
    Part total{};
    UPSWEEP_NO_UNROLL
    for (int own = 0; own == 0 || last >> own * bits; ++own) {
      const i64 start = head + (last >> (own + 1) * bits << (own + 1) * bits);
      const int count = (last >> own * bits & (chunk - 1)) + (own == 0);
      total = reduce_parts(own, start, count, column, total);
    }
    if constexpr (is_given<Init>) total = combined(combine, load_pack<width>(init, place), total);
    store_pack(out, place, total);
  }

  // The total of `count` rows from row `start` on, or of so many blocks of a level and then `last`.
  UPSWEEP_FN Part reduce_parts(int own, i64 start, int count, i64 column, const Part& last) const {
    const i64 first = (((start - 1) >> own * bits) + 1) * columns + column;
    if (own == 0) {
      const auto load = [&](int k) { return load_pack<width>(source, first + k * columns); };
      return reduce_down(load, count);
    }
    const Item* const blocks = blocks_of(own) + first;
    const auto load = [&](int k) {
      return k < count ? read_pack<width>(blocks + k * columns) : last;
    };
    return reduce_down(load, lesser(count + 1, chunk));
  }

  template <class Load> UPSWEEP_FN Part reduce_down(Load load, int count) const {
    if constexpr (Tuning::is_float_sum) {
      return sum_down<chunk, batch, Item, width>(load, count);
    } else {
      Part total{};
      UPSWEEP_NO_UNROLL
      for (int first = 0; first < count; first += batch) {
        // A branch around each load would serialise them, so the last row may be read again.
        Part parts[batch];
        UPSWEEP_UNROLL
        for (int k = 0; k < batch; ++k) parts[k] = load(lesser(first + k, count - 1));
        total = first ? combined(combine, total, parts[0]) : parts[0];
        UPSWEEP_UNROLL
        for (int k = 1; k < batch; ++k) {
          if (first + k < count) total = combined(combine, total, parts[k]);
        }
      }
      return total;
    }
  }

  UPSWEEP_FN Item* blocks_of(int own) const {
    i64 before = 0;
    UPSWEEP_NO_UNROLL
    for (int lower = 1; lower < own; ++lower) before += (rows >> lower * bits) + 1;
    return global_pointer<Item>(blocks_address) + before * columns;
  }
};

} // namespace upsweep
