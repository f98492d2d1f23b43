// Top-k of up to a few thousand, with a block for each row (block/topk.cuh). Rows have one width,
// or else `bounds`; a short one is padded with zeros of rank -1.
//
// Wide rows come with the maxima of groups of words (group_maxima.cuh), which take no notice of
// where rows end. The block then selects twice: the k groups within its row that have the greatest
// maxima, and the k greatest words in those and at the row's two ends.
#pragma once

#include "../block/topk.cuh"

namespace upsweep {

template <class Tuning, class Words, class Bounds, class Maxima, class Items, class Out>
struct TopFew {
  using Word = Choose<(sizeof(Words::Item::first) > 4), u64, u32>;
  using Entry = Candidate<Word>;
  using Block = BlockTopk<Tuning, Word>;

  struct Shared {
    typename Block::Shared block;
    u32 group_starts[is_given<Maxima> ? Tuning::most + 2 : 1];
  };

  template <class View> struct Row {
    const View& view;
    i64 begin;
    u32 size;

    UPSWEEP_FN Entry load(u32 rank) const { return {size - rank, view.load(begin + rank).first}; }
    UPSWEEP_FN Entry load_any(u32 rank) const {
      const Word word = load(lesser(rank, size - 1)).word;
      return rank < size ? Entry{size - rank, word} : Entry{};
    }
  };
  // The ranks of a group that starts before the row wrap round, and so lie outside it too.
  struct Groups {
    Row<Words> row;
    const u32* starts;
    u32 size, bits;

    UPSWEEP_FN Entry load(u32 i) const { return load_any(i); }
    UPSWEEP_FN Entry load_any(u32 i) const {
      const u32 rank = starts[lesser(i, size - 1) >> bits] + (i & ((1u << bits) - 1));
      return row.load_any(i < size ? rank : row.size);
    }
  };

  Words words;
  Bounds bounds;
  Maxima maxima;
  Items items;
  Out out;
  i64 width, k, group_bits;

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 number = block_index();
    const Row<Words> row = row_of(number);
    if constexpr (is_given<Bounds>) {
      for (i64 place = i64{row.size} + thread_index(); place < k; place += Tuning::threads) {
        out.store(number * k + place, join(typename Items::Item{}, record(i64{-1})));
      }
      if (row.size == 0) return;
    }

    const Block block{shared.block, static_cast<u32>(k)};
    const auto store = [&](u32 place, const Entry& entry) {
      const i64 rank = row.size - entry.to_end, position = row.begin + rank;
      out.store(number * k + place,
                join(items.load(position), record(is_given<Bounds> ? position : rank)));
    };
    if constexpr (is_given<Maxima>) {
      block.select(best_groups(block, shared.group_starts, row), store);
    } else {
      block.select(row, store);
    }
  }

  UPSWEEP_FN Row<Words> row_of(i64 number) const {
    if constexpr (is_given<Bounds>) {
      const i64 begin = bounds.load(number).first;
      return {words, begin, static_cast<u32>(bounds.load(number + 1).first - begin)};
    } else {
      return {words, number * width, static_cast<u32>(width)};
    }
  }

  UPSWEEP_FN Groups best_groups(const Block& block, u32* starts, const Row<Words>& row) const {
    const u32 bits = group_bits, group = 1u << bits;
    const u32 head = -row.begin & (group - 1); // the words before the row's first whole group
    const u32 whole = row.size > head ? (row.size - head) >> bits : 0;
    if (whole <= block.k) {
      for (u32 i = thread_index(); i << bits < row.size; i += Tuning::threads)
        starts[i] = i << bits;
      sync_block();
      return {row, starts, row.size, bits};
    }
    block.select(Row<Maxima>{maxima, (row.begin + head) >> bits, whole},
                 [&](u32 place, const Entry& entry) {
                   starts[place] = head + ((whole - entry.to_end) << bits);
                 });
    if (thread_index() == 0) starts[k] = head + (whole << bits), starts[k + 1] = head - group;
    sync_block();
    return {row, starts, (block.k + 2) << bits, bits};
  }
};

} // namespace upsweep
