// The tile of tile.cuh for a window, whose threads own a power of two of slots.
//
// Invariants:
// - A gap after each thread's range makes it an odd number of 16-byte units.
// - `Aligned` says that a window starts at a multiple of 4 items, and `Packed` that a row's width
//   is such a multiple.
#pragma once

#include "../tile.cuh"
#include "window.cuh"

namespace upsweep {

// Whether a view is an array of its items, however it is aligned.
template <class View> constexpr bool is_array = false;
template <class T, bool Aligned> constexpr bool is_array<Dense<T, Aligned>> = true;

template <class Item, int Threads, int Items, bool Aligned, bool Packed> struct WindowTile {
  using Slots = Window<log2_of(Threads* Items)>;
  static constexpr int part_size = warp_size * Items, unit = Tile<Item, Threads, Items>::unit;
  static constexpr int gap = Items / unit % 2 ? 0 : unit, widest = pack_within<Item>(16);

  alignas(16) Item items[Threads * (Items + gap)];

  UPSWEEP_FN static u32 index_of(u32 slot) { return slot + slot / Items * gap; }

  template <int N> UPSWEEP_FN Pack<Item, N> read(int slot) const {
    return read_pack<N>(items + index_of(slot));
  }
  template <int N> UPSWEEP_FN void write(int slot, const Pack<Item, N>& pack) {
    write_pack(items + index_of(slot), pack);
  }

  // Loads the slots that the warp's threads own.
  template <class Source> UPSWEEP_FN void load_part(const Source& source, const Slots& window) {
    constexpr int width = Aligned ? lesser(load_width<Source>, widest) : 1;
    constexpr int narrow = Packed ? width : 1;
    const Part part = part_of(window);
    if (part.count == part_size) {
      each_pack<width>(part, [&](Item* at, i64 i) { fetch<width>(at, source, i); });
    } else if constexpr (is_array<Source>) {
      each_held<narrow>(window, part, [&](Item* at, i64 i) { fetch<narrow>(at, source, i); });
    } else {
      load_held<narrow>(source, window, part);
    }
    await_copies();
    sync_warp();
  }

  // `finish` changes a pack of any of the items first. Streaming stores (evict first) are for a
  // result too large for the cache.
  template <class Out, class Finish>
  UPSWEEP_FN void store_part(const Out& out, const Slots& window, bool is_large, Finish finish) {
    // A writer may use only some fields, and picking those out of packs causes bank conflicts.
    constexpr bool is_scalar = sizeof(Item) == sizeof(Item::first);
    constexpr int width = Aligned && is_scalar ? lesser(store_width<Out>, widest) : 1;
    const Part part = part_of(window);
    sync_warp();
    if (part.count == part_size) {
      if constexpr (Aligned && is_verbatim<Out>) {
        if (is_large) {
          return each_finished<unit>(part, finish, [&](i64 i, const auto& pack) {
            stream_16_bytes(out.at(i), bit_cast<Bytes<16>>(pack).units);
          });
        }
      }
      each_finished<width>(part, finish,
                           [&](i64 i, const auto& pack) { store_pack(out, i, pack); });
    } else {
      constexpr int narrow = Packed ? width : 1;
      each_held<narrow>(window, part, [&](Item* at, i64 i) {
        auto pack = read_pack<narrow>(at);
        finish(pack);
        store_pack(out, i, pack);
      });
    }
  }

private:
  // A warp's slots hold whole rows or a part of one, so its items are adjacent.
  struct Part {
    i64 first;
    int count;
  };

  UPSWEEP_FN static Part part_of(const Slots& window) {
    const int slot = warp_index() * part_size, before = window.held_before(slot);
    return {window.origin + before, window.held_before(slot + part_size) - before};
  }

  // Finds where a part's items are kept, from their places in it.
  struct Spread {
    Item* first;
    u32 reciprocal, padding;

    UPSWEEP_FN Item* at(u32 place) const {
      return first + index_of(place + multiply_high(place, reciprocal) * padding);
    }
  };

  // A width of 1 overflows to 0, which is right too: such a row is unpadded, or alone.
  UPSWEEP_FN Spread spread_of(const Slots& window) {
    return {items + index_of(warp_index() * part_size), ~0u / greater(window.width, 1) + 1,
            u32((1 << window.levels) - window.width)};
  }

  template <int Width, class Source>
  UPSWEEP_FN static void fetch(Item* at, const Source& source, i64 position) {
    if constexpr (is_array<Source>) {
      copy_async<Width * sizeof(Item)>(at, source.at(position));
    } else {
      write_pack(at, load_pack<Width>(source, position));
    }
  }

  template <int Width, class Source>
  UPSWEEP_FN void load_held(const Source& source, const Slots& window, const Part& part) {
    constexpr int batch = lesser(pack_within<Pack<Item, Width>>(64), Items / Width);
    constexpr int step = warp_size * Width;
    const Spread spread = spread_of(window);
    UPSWEEP_NO_UNROLL
    for (int own = lane_index() * Width; own < part.count; own += batch * step) {
      // A branch or a store would hold back the next load, so the last pack may be read again.
      PackOf<Width, Source> packs[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        packs[k] =
            load_pack<Width>(source, part.first + lesser(own + k * step, part.count - Width));
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (own + k * step < part.count) write_pack(spread.at(own + k * step), packs[k]);
      }
    }
  }

  // Visits this lane's packs of a full part, so that the warp's accesses are adjacent.
  template <int Width, class Visit> UPSWEEP_FN void each_pack(const Part& part, Visit visit) {
    const int own = lane_index() * Width;
    const i64 first = part.first + own;
    Item* const at = items + index_of(warp_index() * part_size + own);
    UPSWEEP_UNROLL
    for (int row = 0; row < part_size; row += warp_size * Width) {
      visit(at + index_of(row), first + row);
    }
  }

  // Reads those packs a batch at a time, so that they share the cost of `finish`.
  template <int Width, class Finish, class Store>
  UPSWEEP_FN void each_finished(const Part& part, Finish finish, Store store) {
    constexpr int batch = lesser(pack_within<Pack<Item, Width>>(128), lesser(Items / Width, 8));
    constexpr int step = warp_size * Width;
    using Packs = Pack<Pack<Item, Width>, batch>;
    const int own = lane_index() * Width;
    const Item* const at = items + index_of(warp_index() * part_size + own);
    UPSWEEP_UNROLL
    for (int row = 0; row < part_size; row += batch * step) {
      Packs packs;
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k)
        packs.items[k] = read_pack<Width>(at + index_of(row + k * step));
      auto all = bit_cast<Pack<Item, batch * Width>>(packs);
      finish(all);
      packs = bit_cast<Packs>(all);
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) store(part.first + own + row + k * step, packs.items[k]);
    }
  }

  // Visits the packs of any part. Whole batches need no test for each pack, which halves their
  // cost.
  template <int Width, class Visit>
  UPSWEEP_FN void each_held(const Slots& window, const Part& part, Visit visit) {
    constexpr int batch = 4, step = warp_size * Width;
    const Spread spread = spread_of(window);
    int own = lane_index() * Width;
    UPSWEEP_NO_UNROLL
    for (int left = part.count; left >= batch * step; left -= batch * step, own += batch * step) {
      const i64 first = part.first + own;
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) visit(spread.at(own + k * step), first + k * step);
    }
    UPSWEEP_NO_UNROLL
    for (; own < part.count; own += step) visit(spread.at(own), part.first + own);
  }
};

} // namespace upsweep
