// Applies a chunk of updates to a table of integers by atomics, whose result cannot depend on their
// order.
//
// As in histogram.cuh, the updates of the chunk's common places are combined in a direct-mapped
// cache in shared memory, and a sample chooses those places. Each block maps them to slots in its
// own way, so that no two common places collide in many blocks.
//
// Invariant: the cache's tags do not change once the updates have begun.
#pragma once

#include "../partitions.cuh"
#include "../view_packs.cuh"
#include "../warp/exchange.cuh"

namespace upsweep {

template <class T> struct AtomicAdd {
  using Word = Unsigned<sizeof(T)>;
  static constexpr Word identity = 0;

  UPSWEEP_FN static void in_global(Word* at, Word value) { global_add(at, value); }
  // In shared memory, an atomic of 64 bits would be a loop of compare-and-exchange.
  UPSWEEP_FN static void in_shared(Word* at, Word value) {
    u32* const halves = reinterpret_cast<u32*>(at);
    const u32 low = value, old = atomic_add(halves, low);
    if constexpr (sizeof(Word) == 8) atomic_add(halves + 1, u32(value >> 32) + (old + low < old));
  }
};

template <class T, bool IsMaximum> struct AtomicExtreme {
  using Word = T;
  static constexpr Word lowest = is_same<T, i32> ? 0x80000000 : 0;
  static constexpr Word identity = IsMaximum ? lowest : ~lowest;

  UPSWEEP_FN static void in_global(Word* at, Word value) {
    if constexpr (IsMaximum) global_max(at, value);
    if constexpr (!IsMaximum) global_min(at, value);
  }
  UPSWEEP_FN static void in_shared(Word* at, Word value) {
    if constexpr (IsMaximum) atomic_max(at, value);
    if constexpr (!IsMaximum) atomic_min(at, value);
  }
};
template <class T> using AtomicMinimum = AtomicExtreme<T, false>;
template <class T> using AtomicMaximum = AtomicExtreme<T, true>;

// The positions of a block's task.
struct Chunk {
  i64 begin, end;

  UPSWEEP_FN static Chunk of(u32 task, i64 size, i64 length) {
    return {task * size, lesser((task + 1) * size, length)};
  }
};

template <class Tuning, class Atomic> struct ScatterCache {
  using Word = typename Atomic::Word;
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  static constexpr int cache_bits = Tuning::cache_bits, slots = 1 << cache_bits;
  static constexpr u32 taken = 1u << 31;

  Word totals[slots];
  u32 tags[slots]; // `taken` and the high bits of a place; if 0, it serves the lowest places

  UPSWEEP_FN static u32 skew(u32 high) {
    return high * golden * (block_index() * golden | 1) >> (32 - cache_bits);
  }
  UPSWEEP_FN static u32 slot_of(u32 place) { return (place + skew(place >> cache_bits)) % slots; }

  // An item whose place is not negative updates it with `word_of(item, place, tile's bit)`. A chunk
  // has up to 32 tiles, and a thread skips those whose bit is not in its `tiles`.
  template <class Places, class Source, class WordOf>
  UPSWEEP_FN void apply(Word* table, Chunk chunk, const Places& places, const Source& source,
                        WordOf word_of, u32 tiles = ~0u) {
    if (chunk.begin >= chunk.end) return;
    const u32 sampled = multiply_high(thread_index() * golden, chunk.end - chunk.begin);
    choose_places(places.load(chunk.begin + sampled).first);

    UPSWEEP_NO_UNROLL
    for (; tiles; tiles &= tiles - 1) {
      const i64 first = chunk.begin + lowest_one(tiles) * items * threads + thread_index();
      if (first >= chunk.end) break;
      const auto values = load_strided<items, threads>(source, first, chunk.end);
      const auto to = load_strided<items, threads>(places, first, chunk.end);
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) {
        const int place = to.items[k].first;
        if (first + k * threads >= chunk.end || place < 0) continue;
        update(table, place, word_of(values.items[k].first, place, tiles & -tiles));
      }
    }
    sync_block();

    for (int slot = thread_index(); slot < slots; slot += threads) {
      if (totals[slot] == Atomic::identity) continue;
      const u32 high = tags[slot] & ~taken;
      Atomic::in_global(table + (high << cache_bits | (slot - skew(high)) % slots), totals[slot]);
    }
  }

  UPSWEEP_FN void choose_places(int candidate) {
    for (int slot = thread_index(); slot < slots; slot += threads) {
      totals[slot] = Atomic::identity;
      tags[slot] = 0;
    }
    sync_block();
    if (candidate >= 0) {
      atomic_compare_exchange(&tags[slot_of(candidate)], 0, candidate >> cache_bits | taken);
    }
    sync_block();
  }

  UPSWEEP_FN void update(Word* table, int place, Word word) {
    if (word == Atomic::identity) return;
    const u32 slot = slot_of(place);
    if ((tags[slot] & ~taken) == place >> cache_bits) {
      Atomic::in_shared(&totals[slot], word);
    } else {
      Atomic::in_global(table + place, word);
    }
  }
};

} // namespace upsweep
