// Sorts short rows of one width by a sorting network (warp/network.cuh). A block is one warp. It
// takes as many rows as its registers hold, each padded to a power of two.
//
// A network is fast only on 32-bit words, and is not stable. So each word packs some bits of a key
// above its column number. The top bits that vary nearly always decide the order, except for a few
// neighbours, which are then exchanged. Failing that, the network runs several times, from the
// lowest bits up, like an LSD radix sort. Keys with no payload that fit a word are sorted directly.
#pragma once

#include "../sort/entries.cuh"
#include "../warp/network.cuh"
#include "../warp/scan.cuh"

namespace upsweep {

template <class Tuning, class Order, class Keys, class Values, class OutKeys, class OutValues>
struct SortRows {
  using Word = typename Order::Word;
  using Rank = Choose<(sizeof(Word) > 4), u64, u32>;
  static constexpr int items = Tuning::items, slots = warp_size * items;
  static_assert(Tuning::threads == warp_size);
  static constexpr bool is_keys_only = !is_given<Values> && sizeof(Word) <= 4;
  static constexpr int most_turns = 8;
  static constexpr int batch = lesser(items, 8); // rows whose values are fetched together

  // A gap after each 32 slots avoids bank conflicts, whether lanes take adjacent slots or adjacent
  // ranges.
  static constexpr int padded_slots = slots + items;
  UPSWEEP_FN static u32 padded(u32 slot) { return slot + slot / warp_size; }

  struct Shared {
    Rank ranks[padded_slots];                          // as they came
    u16 origins[is_keys_only ? 1 : slots + 2 * items]; // of the keys, in their order so far
    UPSWEEP_FN u16& origin(u32 slot) { return origins[slot + slot / warp_size * 2]; }
  };

  // A warp's rows. A slot is the number of a row, above a column.
  struct Tile {
    i64 begin;
    u32 count, width, column_bits;

    UPSWEEP_FN u32 columns() const { return 1u << column_bits; }
    UPSWEEP_FN u32 offset(u32 slot) const {
      return slot - (slot >> column_bits) * (columns() - width);
    }
    UPSWEEP_FN bool is_real(u32 slot) const {
      return ((slot & (columns() - 1)) < width) & (offset(slot) < count);
    }
  };
  // Without padding, the offsets are known when compiling.
  struct FullTile : Tile {
    UPSWEEP_FN u32 offset(u32 slot) const { return slot; }
    UPSWEEP_FN bool is_real(u32) const { return true; }
  };

  // What the keys have in common.
  struct KeySummary {
    Rank varying;
    bool ranks_are_words;
  };

  Keys keys;
  Values values;
  OutKeys out_keys;
  OutValues out_values;
  i64 size, width, column_bits;

  UPSWEEP_FN void run(Shared& shared) const {
    const u32 per_block = (slots >> column_bits) * width;
    const i64 begin = static_cast<i64>(block_index()) * per_block;
    const Tile tile{begin, static_cast<u32>(lesser<i64>(size - begin, per_block)),
                    static_cast<u32>(width), static_cast<u32>(column_bits)};

    const KeySummary summary =
        tile.count == slots ? load(shared, FullTile{tile}) : load(shared, tile);
    sync_warp();
    if constexpr (is_keys_only) {
      sort_ranks(shared, tile);
    } else {
      sort_origins(shared, tile, summary.varying);
    }
    sync_warp();
    if (tile.count == slots && summary.ranks_are_words) {
      write_out(shared, FullTile{tile}, true);
    } else {
      write_out(shared, tile, summary.ranks_are_words);
    }
  }

  // Padding gets the greatest rank, and so stays at the end of its row.
  template <class Shape> UPSWEEP_FN KeySummary load(Shared& shared, const Shape& tile) const {
    const u32 lane = lane_index();
    typename Keys::Item loaded[items];
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) {
      const u32 slot = lane + k * warp_size;
      loaded[k] = keys.load(tile.begin + (tile.is_real(slot) ? tile.offset(slot) : 0));
    }
    const Rank first = shuffle(Order::rank_of(loaded[0]), 0);
    Rank varying = 0, merged = 0;
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) {
      const Rank word = Order::encode(loaded[k].first), rank = Order::rank(word);
      varying |= rank ^ first;
      merged |= rank ^ word;
      shared.ranks[lane + padded(k * warp_size)] =
          tile.is_real(lane + k * warp_size) ? rank : ~Rank(0);
    }
    if constexpr (is_keys_only) return {0, true};
    return {shuffle(warp_reduce(varying, BitwiseOr{}), 0),
            !Order::merges_words || !ballot(merged != 0)};
  }

  UPSWEEP_FN static void sort_ranks(Shared& shared, const Tile& tile) {
    Rank* const own = shared.ranks + padded(lane_index() * items);
    Network<items> network;
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) network.words[k] = own[k];
    network.sort(tile.columns());
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) own[k] = network.words[k];
  }

  // Written as one loop, so that the network is compiled once.
  UPSWEEP_FN static void sort_origins(Shared& shared, const Tile& tile, Rank varying) {
    const u32 first = lane_index() * items, columns = tile.columns(), last = columns - 1;
    const int round_bits = 32 - tile.column_bits, end = bit_length(varying);
    const int lowest = varying ? bit_length(varying & -varying) - 1 : 0;
    int shift = greater(lowest, end - round_bits);
    bool is_trial = shift > lowest;

    UPSWEEP_NO_UNROLL
    while (true) {
      const bool restarts = is_trial || shift == lowest;
      Network<items> network;
      const auto fill = [&](auto origin_of) {
        UPSWEEP_UNROLL
        for (int k = 0; k < items; ++k) {
          network.words[k] = static_cast<u32>(shared.ranks[origin_of(k)] >> shift) * columns +
                             ((first + k) & last);
        }
      };
      if (restarts) {
        fill([&](int k) { return padded(first) + k; });
      } else {
        fill([&](int k) { return padded((&shared.origin(first))[k]); });
      }
      network.sort(columns);

      const u32 ties = is_trial ? tied_with_next(network.words, columns) : 0;
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) {
        network.words[k] = (network.words[k] & last) | ((first + k) & ~last);
      }
      if (!restarts) {
        UPSWEEP_UNROLL
        for (int k = 0; k < items; ++k) network.words[k] = shared.origin(network.words[k]);
        sync_warp();
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) (&shared.origin(first))[k] = network.words[k];
      sync_warp();

      if (is_trial ? settle(shared, tile, ties) : shift + round_bits >= end) return;
      shift = is_trial ? lowest : shift + round_bits;
      is_trial = false;
    }
  }

  // A bit for each of this lane's words that differs from the next only in its column.
  UPSWEEP_FN static u32 tied_with_next(const u32 (&words)[items], u32 columns) {
    u32 ties = 0, next = shuffle_down(words[0], 1);
    UPSWEEP_UNROLL
    for (int k = items - 1; k >= 0; next = words[k--]) {
      if ((words[k] ^ next) < columns) ties |= 1u << k;
    }
    return ties;
  }

  // Exchanges tied neighbours that are out of order, at even slots and odd ones in turn. Says
  // whether a few turns left none.
  UPSWEEP_FN static bool settle(Shared& shared, const Tile& tile, u32 ties) {
    UPSWEEP_NO_UNROLL
    for (int turn = 0; turn < most_turns; ++turn) {
      bool has_moved = false;
      for (u32 left = ties & 0x55555555u << turn % 2; left; left &= left - 1) {
        const u32 slot = lane_index() * items + lowest_one(left);
        if ((slot & (tile.columns() - 1)) + 1 >= tile.width) continue;
        const u32 own = shared.origin(slot), next = shared.origin(slot + 1);
        if (shared.ranks[padded(own)] <= shared.ranks[padded(next)]) continue;
        shared.origin(slot) = next;
        shared.origin(slot + 1) = own;
        has_moved = true;
      }
      sync_warp();
      if (!ballot(has_moved) && turn > 0) return true;
    }
    return false;
  }

  template <class Shape>
  UPSWEEP_FN void write_out(Shared& shared, const Shape& tile, bool ranks_are_words) const {
    UPSWEEP_NO_UNROLL
    for (u32 first = lane_index(); first < slots; first += batch * warp_size) {
      Entry<typename Keys::Item, typename Values::Item> entries[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const u32 slot = first + k * warp_size;
        const u32 origin = is_keys_only ? slot : (&shared.origin(first))[k * (warp_size + 2)];
        const i64 position = tile.begin + (tile.is_real(slot) ? tile.offset(origin) : 0);
        if constexpr (is_given<OutKeys>) {
          entries[k].word = ranks_are_words ? record(Order::decode(shared.ranks[padded(origin)]))
                                            : keys.load(position);
        }
        entries[k].payload = values.load(position);
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        const u32 slot = first + k * warp_size;
        if (!tile.is_real(slot)) continue;
        out_keys.store(tile.begin + tile.offset(slot), entries[k].word);
        out_values.store(tile.begin + tile.offset(slot), entries[k].payload);
      }
    }
  }
};

} // namespace upsweep
