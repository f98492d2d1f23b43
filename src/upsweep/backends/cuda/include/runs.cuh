// Segmented scan with head flags (Blelloch, "Prefix Sums and Their Applications", 1990). A thread
// keeps the flags of its items as a bit mask, so the tile holds only the items.
#pragma once

#include "tile.cuh"

namespace upsweep {

template <int Items> using HeadBits = Unsigned<(Items <= 32 ? 4 : 8)>;

// One or more adjacent items. `Heads` counts the heads among them, or says if there are any.
template <class Item, class Heads> struct Run {
  Item total; // from the last head on, or of them all
  Heads heads;
};

template <class Operator> struct OnRuns {
  const Operator& combine;
  template <class Item, class Heads>
  UPSWEEP_FN Run<Item, Heads> operator()(const Run<Item, Heads>& left,
                                         const Run<Item, Heads>& right) const {
    const Heads heads = left.heads + right.heads;
    return {right.heads ? right.total : combine(left.total, right.total), heads};
  }
};

// The total of a thread's items from their last head on. The thread has all `Items` of them.
template <class Item, int Threads, int Items, class Operator>
UPSWEEP_FN Item open_total(Tile<Item, Threads, Items>& tile, HeadBits<Items> heads,
                           const Operator& combine) {
  Item total{};
  tile.read_own([&](int k, const Item& item) {
    total = k == 0 || heads >> k & 1 ? item : combine(total, item);
  });
  return total;
}

// Scans a thread's items in place, and returns the last total. `running` is what comes before
// them, and is not combined if the first is a head.
template <bool Exclusive, class Item, int Threads, int Items, class Operator>
UPSWEEP_FN Item rewrite_runs(Tile<Item, Threads, Items>& tile, int owned, HeadBits<Items> heads,
                             Item running, const Operator& combine) {
  tile.rewrite_own(owned, [&](int k, Item& item) {
    const Item earlier = running;
    running = heads >> k & 1 ? item : combine(running, item);
    item = Exclusive ? earlier : running;
  });
  return running;
}

// Carries flags from the lanes that load them, side by side, to the threads that own them.
template <int Threads, int Items> struct HeadExchange {
  static constexpr int width = lesser(Items & -Items, 4), packs = Items / width;
  static constexpr int part_size = warp_size * Items;
  static_assert(Items <= 64);

  u8 flags[Threads * packs]; // a byte for each pack

  // The heads of this thread's range of a tile of `count` items, by the first field of `view`.
  template <class View> UPSWEEP_FN HeadBits<Items> load(const View& view, i64 begin, int count) {
    const int offset = warp_index() * part_size, lane = lane_index();
    begin += offset, count -= offset;
    HeadBits<Items> heads = 0;
    if (count < part_size) {
      each_row(view, begin, count, [&](int i, const typename View::Item& item) {
        const u64 row = ballot(i < count && item.first);
        const int shift = i - lane - lane * Items;
        if (-warp_size < shift && shift < Items) heads |= shift < 0 ? row >> -shift : row << shift;
      });
      return heads & ~0ull >> (64 - Items);
    }

    // A store to shared memory would hold back the loads after it.
    u32 loaded[packs];
    UPSWEEP_UNROLL
    for (int row = 0; row < packs; ++row) {
      const auto pack = load_pack<width>(view, begin + lane * width + row * warp_size * width);
      loaded[row] = 0;
      UPSWEEP_UNROLL
      for (int k = 0; k < width; ++k) loaded[row] |= u32(pack.items[k].first) << k;
    }
    u8* const part = flags + offset / width;
    UPSWEEP_UNROLL
    for (int row = 0; row < packs; ++row) part[row * warp_size + lane] = loaded[row];
    sync_warp();
    UPSWEEP_UNROLL
    for (int k = 0; k < packs; ++k) heads |= HeadBits<Items>(part[lane * packs + k]) << k * width;
    return heads;
  }
};

} // namespace upsweep
