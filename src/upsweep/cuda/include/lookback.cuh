// How a tile learns the total of all earlier tiles within one launch.
//
// This is decoupled look-back (Merrill and Garland, "Single-pass Parallel Prefix Scan with
// Decoupled Look-back", 2016) over a fixed tree. Tiles post their totals at level 0. The last tile
// of each full group of siblings posts the group's total one level up. A tile then needs only its
// earlier siblings at each level, one digit of its number per level.
//
// Invariants:
// - Which totals are combined depends on the tile's number alone, so floats repeat.
// - Tiles are numbered in the order their blocks start, so a tile waits only for running blocks.
// - Each 32 bits of a total share a 64-bit word with their own flag, so no fence is needed.
#pragma once

#include "warp/scan.cuh"

namespace upsweep {

template <class T, int Threads, int LevelBits> struct LookBack {
  static constexpr int group = 1 << LevelBits;
  static constexpr int max_levels = divide_up(31, LevelBits);
  static constexpr int words = Words<T>::count;

  // Zeroed: a ticket word, then level after level. A grid of one block needs none.
  i64 state_address;

  struct Shared {
    T siblings[max_levels];
    u32 tile;
  };

  UPSWEEP_FN u32 take_tile(Shared& shared) const {
    if (block_count() == 1) return 0;
#ifdef NO_TICKET
    return block_index();
#endif
    if (thread_index() == 0) shared.tile = atomic_add(global_pointer<u32>(state_address), 1u);
    sync_block();
    return shared.tile;
  }

  // The total of the tiles before this one. All threads call it with the tile's own total,
  // which the last tile need not know.
  template <class Operator>
  UPSWEEP_FN Total<T> before(Shared& shared, u32 tile, bool is_last, const T& total,
                             const Operator& combine) const {
    const bool posts = thread_index() == 0 && !is_last;
    if (posts) post(0, tile, total);
    if (tile == 0) return {};

    // One warp gathers each level.
    const int levels = divide_up(32 - leading_zeros(tile), LevelBits);
    for (int level = warp_index(); level < levels; level += Threads / warp_size) {
      const int earlier = siblings_before(tile, level);
      T sibling{};
      if (lane_index() < earlier) {
        sibling = await(level, (tile >> level * LevelBits) - earlier + lane_index());
      }
      sibling = warp_reduce(sibling, combine, earlier);
      if (lane_index() == 0) shared.siblings[level] = sibling;
      // Posting this after the barrier would chain each group to the one before it.
      if (posts && level == 0 && earlier == group - 1) {
        post(1, tile >> LevelBits, combine(sibling, total));
      }
    }
    sync_block();

    if (posts) {
      T closed = total;
      for (int level = 0; level < levels && siblings_before(tile, level) == group - 1; ++level) {
        closed = combine(shared.siblings[level], closed);
        if (level > 0) post(level + 1, tile >> (level + 1) * LevelBits, closed);
      }
    }

    Total<T> result{};
    for (int level = levels - 1; level >= 0; --level) {
      if (siblings_before(tile, level) > 0) result.append(combine, shared.siblings[level]);
    }
    return result;
  }

  // `before`, for totals that a head cuts off from all that precedes it. The tile before this one
  // mostly has a head, and then is the only one to wait for. The result is the same either way.
  template <class Operator>
  UPSWEEP_FN Total<T> since_head(Shared& shared, u32 tile, bool is_last, const T& total,
                                 const Operator& combine) const {
#ifdef NO_SHORTCUT
    return before(shared, tile, is_last, total, combine);
#endif
    const bool posts = thread_index() == 0 && !is_last;
    if (posts) post(0, tile, total);
    if (tile == 0) return {};
    const T previous = await(0, tile - 1);
    if (!previous.heads) return before(shared, tile, is_last, total, combine);
    for (int level = 0; posts && siblings_before(tile, level) == group - 1; ++level) {
      post(level + 1, tile >> (level + 1) * LevelBits, combine(previous, total));
    }
    return {previous, true};
  }

  UPSWEEP_FN static int siblings_before(u32 tile, int level) {
    return tile >> level * LevelBits & (group - 1);
  }

  UPSWEEP_FN u64* entry(int level, u32 index) const {
    i64 first = 0;
    for (int lower = 0; lower < level; ++lower) first += block_count() >> lower * LevelBits;
    return global_pointer<u64>(state_address) + 1 + (first + index) * words;
  }

  UPSWEEP_FN void post(int level, u32 index, const T& total) const {
    const auto parts = Words<T>::of(total);
    u64* const to = entry(level, index);
    UPSWEEP_UNROLL
    for (int k = 0; k < words; ++k) store_relaxed(to + k, 1ull << 32 | parts.words[k]);
  }

  UPSWEEP_FN T await(int level, u32 index) const {
    const u64* const from = entry(level, index);
    Words<T> parts;
    while (true) {
      bool posted = true;
      UPSWEEP_UNROLL
      for (int k = 0; k < words; ++k) {
        const u64 word = load_relaxed(from + k);
        parts.words[k] = static_cast<u32>(word);
        posted &= word >> 32 != 0;
      }
      if (posted) return parts.value();
      pause();
    }
  }
};

} // namespace upsweep
