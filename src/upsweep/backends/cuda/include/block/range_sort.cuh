// LSD radix sort of any number of entries by one block, between two buffers in global memory. It is
// the fallback for what spread_sort.cuh cannot sort.
#pragma once

#include "partition.cuh"

namespace upsweep {

template <class Tuning, class Order, class Payload> struct RangeSort {
  using Word = typename Order::Word;
  using Tile = Partition<Tuning, Word, Payload>;
  static constexpr int threads = Tuning::threads;

  struct Shared {
    typename Tile::Shared tile;
    u64 slot_to_position[radix];
    BlockScan<u64, threads> block;
  };

  // The entries start in `home`, and the last pass reads them there too, so `away` may share its
  // memory with `sink`. A barrier must come between two calls.
  template <class Planes, class Sink>
  UPSWEEP_FN static void sort(Shared& shared, Planes home, Planes away, i64 count,
                              const Sink& sink) {
    const Word first = Order::rank(home.load(0).word);
    u64 varying = 0;
    for (i64 i = thread_index(); i < count; i += threads) {
      varying |= Order::rank(home.load(i).word) ^ first;
    }
    varying = shared.block.reduce(varying, BitwiseOr{});

    u32 pending = 0; // a bit for each digit that varies
    for (int digit = 0; digit < sizeof(Word); ++digit) {
      pending |= (digit_at(varying, digit * digit_bits) != 0) << digit;
    }
    // An odd number of passes ends at home. Any digit will do for an extra one that comes first.
    int left = count_ones(pending) | 1;
    while (left-- > 0) {
      int shift = 0;
      if (left < count_ones(pending)) {
        shift = lowest_one(pending) * digit_bits;
        pending &= pending - 1;
      }
      const Planes source = home;
      home = away;
      away = source;
      pass(shared, source, count, shift, [&](const Tile& tile, auto destination) {
        if (left == 0) return tile.store_tile(sink, destination);
        tile.store_tile(home, destination);
      });
    }
  }

  template <class Planes, class Store>
  UPSWEEP_FN static void pass(Shared& shared, const Planes source, i64 count, int shift,
                              Store store) {
    const int thread = thread_index();
    const auto digit = [=](Word word) { return digit_at(Order::rank(word), shift); };

    // Counted 2^30 at a time, since 64-bit atomics are slow in shared memory.
    u32* const counts = shared.tile.next_slot[0];
    u64 total = 0;
    for (i64 begin = 0; begin < count; begin += 1 << 30) {
      if (thread < radix) counts[thread] = 0;
      sync_block();
      const i64 end = lesser(begin + (1 << 30), count);
      for (i64 i = begin + thread; i < end; i += threads) {
        atomic_add(counts + digit(source.load(i).word), 1u);
      }
      sync_block();
      if (thread < radix) total += counts[thread];
    }
    u64 next_position = shared.block.exclusive_sum(total);

    for (i64 begin = 0; begin < count; begin += Tile::tile_size) {
      Tile tile(shared.tile, lesser<i64>(count - begin, Tile::tile_size));
      tile.load(from(source, begin));
      const auto run = tile.count_digits(digit);
      tile.scatter();
      if (thread < radix) shared.slot_to_position[thread] = next_position - run.start;
      next_position += run.size;
      sync_block();
      store(tile, [&](int slot, Word word) { return shared.slot_to_position[digit(word)] + slot; });
    }
  }
};

} // namespace upsweep
