// Segmented sort in shared memory, of every segment that fits a tile. Longer ones are left alone.
//
// A block owns the segments that start in its chunk of the positions, and takes as many whole ones
// at a time as a tile holds. Short segments get a rank sort. Otherwise the tile gets an LSD radix
// sort by the digits of the key that vary, and then by segment.
#pragma once

#include "../block/partition.cuh"
#include "../segments.cuh"

namespace upsweep {

template <class Tuning, class Order, class Keys, class Values, class OutKeys, class OutValues,
          class Segmentation>
struct SortSegments {
  using Word = typename Order::Word;
  // The payload is the number of the entry's segment within the tile, above the slot it came from.
  using Tile = Partition<Tuning, Word, u32>;
  static constexpr int threads = Tuning::threads, tile_size = Tile::tile_size;
  static constexpr int head_words = tile_size / 32, slot_bits = 16;
  static_assert(head_words <= threads && tile_size < 1 << slot_bits);

  struct Shared {
    union {
      typename Tile::Shared tile;
      Word ranks[tile_size];
    };
    u32 heads[head_words + 1]; // a bit for each segment's first slot, and one after the last
    u32 heads_before[head_words + 1];
    u32 comparisons;
    i64 stop; // kept here, as the tile needs every register
    BlockScan<u32, threads> sums;
    BlockScan<Word, threads> words;
  };

  Keys keys;
  Values values;
  OutKeys out_keys;
  OutValues out_values;
  Segmentation segments;
  i64 chunk;

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 end = segments.end(), own = block_index() * chunk;
    if (own >= end) return;
    const i64 last = own + chunk >= end ? end : bound_from(own + chunk);
    if (thread_index() == 0) shared.stop = last;
    sync_block();
    for (i64 begin = bound_from(own); begin < shared.stop;) {
      const i64 stop = shared.stop;
      const i64 tile_end =
          stop - begin <= tile_size ? stop : segments.bound(segments.holding(begin + tile_size));
      if (tile_end == begin) {
        begin = bound_from(begin + 1);
        continue;
      }
      const int count = tile_end - begin;
      flag_heads(shared, begin, count);
      if (shared.comparisons <= Tuning::comparison_limit * count) {
        sort_by_counting(shared, begin, count);
      } else {
        sort_by_digits(shared, begin, count);
      }
      sync_block();
      begin = tile_end;
    }
  }

  // The first bound at or after a position that is before the end.
  UPSWEEP_FN i64 bound_from(i64 position) const {
    const i64 segment = segments.holding(position);
    return segments.bound(segment) == position ? position : segments.bound(segment + 1);
  }

  UPSWEEP_FN void flag_heads(Shared& shared, i64 begin, int count) const {
    for (int word = thread_index(); word <= head_words; word += threads) {
      shared.heads[word] = word == count >> 5 ? 1u << (count & 31) : 0;
    }
    if (thread_index() == 0) shared.comparisons = 0;
    const auto span = segments.span_of(begin, count);
    sync_block();
    u32 comparisons = 0;
    segments.template each<threads>(span, [&](i64, int start, int stop) {
      atomic_or(shared.heads + (start >> 5), 1u << (start & 31));
      comparisons += (stop - start) * (stop - start);
    });
    comparisons = warp_reduce(comparisons, Sum{});
    if (lane_index() == 0) atomic_add(&shared.comparisons, comparisons);
    sync_block();
  }

  UPSWEEP_FN static u32 heads_through(const Shared& shared, int slot) {
    return shared.heads[slot >> 5] & ~0u >> (31 - (slot & 31));
  }

  UPSWEEP_FN void sort_by_counting(Shared& shared, i64 begin, int count) const {
    Word ranks[Tile::items];
    UPSWEEP_UNROLL
    for (int row = 0; row < Tile::items; ++row) {
      const int slot = lesser(row * threads + thread_index(), count - 1);
      ranks[row] = Order::rank_of(keys.load(begin + slot));
    }
    UPSWEEP_UNROLL
    for (int row = 0; row < Tile::items; ++row) {
      shared.ranks[row * threads + thread_index()] = ranks[row];
    }
    sync_block();

    UPSWEEP_NO_UNROLL
    for (int slot = thread_index(); slot < count; slot += threads) {
      const auto key = keys.load(begin + slot);
      const auto value = values.load(begin + slot);
      int low = slot >> 5, high = low;
      u32 below = heads_through(shared, slot), above = shared.heads[high] ^ below;
      while (below == 0) below = shared.heads[--low];
      while (above == 0) above = shared.heads[++high];
      const int start = 32 * low + 31 - leading_zeros(below);
      const int stop = 32 * high + lowest_one(above);

      const Word rank = shared.ranks[slot];
      int place = start, other = start;
      UPSWEEP_NO_UNROLL
      for (; other + 8 <= stop; other += 8) {
        UPSWEEP_UNROLL
        for (int k = 0; k < 8; ++k)
          place += pair_less(shared.ranks[other + k], other + k, rank, slot);
      }
      UPSWEEP_NO_UNROLL
      for (; other < stop; ++other) place += pair_less(shared.ranks[other], other, rank, slot);
      out_keys.store(begin + place, key);
      out_values.store(begin + place, value);
    }
  }

  struct Tagged {
    const Keys& keys;
    const Shared& shared;
    i64 begin;

    UPSWEEP_FN Entry<Word, u32> load(int slot) const {
      const u32 heads = shared.heads_before[slot >> 5] + count_ones(heads_through(shared, slot));
      return {Order::encode(keys.load(begin + slot).first), (heads - 1) << slot_bits | slot};
    }
  };

  UPSWEEP_FN void sort_by_digits(Shared& shared, i64 begin, int count) const {
    const int thread = thread_index();
    const u32 heads = thread < head_words ? count_ones(shared.heads[thread]) : 0;
    const u32 heads_before = shared.sums.exclusive_sum(heads);
    if (thread < head_words) shared.heads_before[thread] = heads_before;
    sync_block();

    const Tagged tagged{keys, shared, begin};
    Tile tile(shared.tile, count);
    tile.load(tagged);
    const auto last = tagged.load(count - 1);
    Word varying = 0;
    UPSWEEP_UNROLL
    for (int row = 0; row < Tile::items; ++row) {
      varying |= Order::rank(tile.entries[row].word) ^ Order::rank(last.word);
    }
    varying = shared.words.reduce(varying, BitwiseOr{});

    // A bit for each digit to sort by: those of the key, then those of the segment. One pass at
    // least is needed to bring the entries to the tile.
    const u32 last_segment = last.payload >> slot_bits;
    u32 pending = ((last_segment > 0) | (last_segment >= radix) << 1) << sizeof(Word);
    UPSWEEP_UNROLL
    for (int digit = 0; digit < sizeof(Word); ++digit) {
      pending |= (digit_at(varying, digit * digit_bits) != 0) << digit;
    }
    pending |= pending == 0;

    UPSWEEP_NO_UNROLL
    while (true) {
      const int shift = lowest_one(pending) * digit_bits;
      const bool in_key = shift < Order::bits;
      const int at = in_key ? shift : shift - Order::bits + slot_bits;
      using Wide = Choose<(sizeof(Word) > 4), u64, u32>;
      tile.count_entry_digits([=](const Entry<Word, u32>& entry) {
        return digit_at<Wide>(in_key ? Order::rank(entry.word) : entry.payload, at);
      });
      tile.scatter();
      sync_block();
      pending &= pending - 1;
      if (pending == 0) break;
      tile.load(shared.tile.tile());
    }
    write_out(shared, begin, count);
  }

  UPSWEEP_FN void write_out(Shared& shared, i64 begin, int count) const {
    constexpr int batch = 4; // rows whose values are fetched together
    UPSWEEP_NO_UNROLL
    for (int first = thread_index(); first < count; first += batch * threads) {
      Entry<Word, typename Values::Item> entries[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const auto entry = shared.tile.tile().load(lesser(first + k * threads, count - 1));
        entries[k] = {entry.word, values.load(begin + (entry.payload & ((1 << slot_bits) - 1)))};
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (first + k * threads >= count) continue;
        out_keys.store(begin + first + k * threads, record(Order::decode(entries[k].word)));
        out_values.store(begin + first + k * threads, entries[k].payload);
      }
    }
  }
};

} // namespace upsweep
