// Block radix sort: one block sorts one tile in shared memory, by the digits that vary.
#pragma once

#include "../block/partition.cuh"

namespace upsweep {

template <class Tuning, class Order, class Input, class Output> struct SortSmall {
  using Word = typename Order::Word;
  using Tile = Partition<Tuning, Word, decltype(Input::Item::payload)>;

  struct Shared {
    typename Tile::Shared tile;
    BlockScan<Word, Tuning::threads> block;
  };

  Input input;
  Output output;
  Length length;

  UPSWEEP_FN void run(Shared& shared) const {
    Tile tile(shared.tile, length.get());
    if (tile.count == 0) return;
    tile.load(input);

    const Word first = Order::rank(input.load(0).word);
    Word varying = 0;
    UPSWEEP_UNROLL
    for (int row = 0; row < Tile::items; ++row) {
      varying |= Order::rank(tile.entries[row].word) ^ first;
    }
    varying = shared.block.reduce(varying, BitwiseOr{});

    UPSWEEP_NO_UNROLL
    for (int shift = 0; shift < Order::bits; shift += digit_bits) {
      if (digit_at(varying, shift) == 0) continue;
      tile.count_digits([=](Word word) { return digit_at(Order::rank(word), shift); });
      tile.scatter();
      sync_block();
      tile.load(shared.tile.tile());
    }

    UPSWEEP_UNROLL
    for (int row = 0; row < Tile::items; ++row) {
      if (tile.is_real(row)) output.store(Tile::first_index() + row * warp_size, tile.entries[row]);
    }
  }
};

} // namespace upsweep
