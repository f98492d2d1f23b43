// Block radix rank with warp-level multisplit (Ashkiani and others, "GPU Multisplit", 2016): a
// stable partition of one tile by a digit, into shared memory.
//
// Each warp holds adjacent entries, in rows of 32. It counts its digits. The block turns the counts
// into each warp's next free slot for each digit, and the warp then scatters its rows in order.
// Counting first lets a caller publish the counts long before the entries move.
//
// A lane finds its peers, the lanes with the same digit, by eight ballots or by an atomic OR in
// shared memory. These load different hardware units, so rows alternate between them. If a digit is
// common, the atomics would serialise, and every row uses ballots.
#pragma once

#include "../sort/entries.cuh"
#include "scan.cuh"

namespace upsweep {

template <class Tuning, class Word, class Payload, int Items = Tuning::items> struct Partition {
  static constexpr int threads = Tuning::threads, items = Items;
  static constexpr int warps = threads / warp_size, tile_size = threads * items;
  static_assert(threads >= radix, "thread d handles digit d");

  struct Shared {
    alignas(8) typename Planes<Word, Payload>::First words[tile_size];
    alignas(8) Payload payloads[is_planar<Word, Payload> ? tile_size : 1];
    alignas(16) u32 next_slot[warps][radix];
    alignas(16) u32 peers[Tuning::ballot_every > 1 ? warps : 1][radix];
    BlockScan<u32, threads> block;

    UPSWEEP_FN Planes<Word, Payload> tile() { return {words, payloads}; }
  };

  // The entries of the digit that a thread handles, in the partitioned tile.
  struct Run {
    u32 start, size;
  };

  Shared& shared;
  int count; // slots past it are filled with copies of the last entry, which go last
  Entry<Word, Payload> entries[items];
  u32 packed_digits[divide_up(items, 4)];

  UPSWEEP_FN Partition(Shared& shared, int count) : shared(shared), count(count) {}

  // Rows count from the thread's first entry, or the compiler would keep an index for each.
  UPSWEEP_FN static int first_index() { return warp_index() * items * warp_size + lane_index(); }
  UPSWEEP_FN bool is_real(int row) const { return row * warp_size < count - first_index(); }
  UPSWEEP_FN u32 digit_of(int row) const {
    return opaque(packed_digits[row / 4]) >> row % 4 * 8 & 255;
  }

  template <class Source> UPSWEEP_FN void load(const Source& source) {
    const auto own = from(source, first_index());
    if (count == tile_size) {
      UPSWEEP_UNROLL
      for (int row = 0; row < items; ++row) entries[row] = own.load(row * warp_size);
    } else {
      const int last = count - 1 - first_index();
      UPSWEEP_UNROLL
      for (int row = 0; row < items; ++row) entries[row] = own.load(lesser(row * warp_size, last));
    }
  }

  // Contains three barriers. The run of the last digit includes the padding.
  template <class Digit> UPSWEEP_FN Run count_digits(Digit digit) {
    return count_entry_digits([=](const Entry<Word, Payload>& entry) { return digit(entry.word); });
  }
  template <class Digit> UPSWEEP_FN Run count_entry_digits(Digit digit) {
    const int warp = warp_index(), thread = thread_index();
    UPSWEEP_UNROLL
    for (int first = 0; first < radix; first += 4 * warp_size) {
      write_pack<4>(shared.next_slot[warp] + first + 4 * lane_index(), {});
      if (Tuning::ballot_every > 1)
        write_pack<4>(shared.peers[warp] + first + 4 * lane_index(), {});
    }
    sync_warp();

    UPSWEEP_UNROLL
    for (int row = 0; row < items; ++row) {
      const u32 value = is_real(row) ? digit(entries[row]) : radix - 1;
      packed_digits[row / 4] =
          opaque((row % 4 ? packed_digits[row / 4] : 0) | value << row % 4 * 8);
      atomic_add(&shared.next_slot[warp][value], 1u);
    }
    sync_block();

    u32 size = 0;
    if (thread < radix) {
      UPSWEEP_UNROLL
      for (int other = 0; other < warps; ++other) size += shared.next_slot[other][thread];
    }
    const u32 start = shared.block.exclusive_sum(size);
    if (thread < radix) {
      u32 end = start;
      UPSWEEP_UNROLL
      for (int other = 0; other < warps; ++other) {
        const u32 own_size = shared.next_slot[other][thread];
        shared.next_slot[other][thread] = end;
        end += own_size;
      }
    }
    sync_block();
    return {start, size};
  }

  // Moves the entries to the tile. A barrier must follow before it is read. A warp that has no
  // need to keep its entries of one digit in order can say so.
  UPSWEEP_FN void scatter(bool keeps_order = true) {
    u32* const next_slot = shared.next_slot[warp_index()];
    u32* const peer_masks = shared.peers[Tuning::ballot_every > 1 ? warp_index() : 0];
    const u32 first_peers = peers_by_ballots(digit_of(0));
    const bool is_crowded = ballot(count_ones(first_peers) > 3) != 0;

    if (first_peers == ~0u && ballot(!rows_share_digit()) == 0) {
      const u32 first = next_slot[digit_of(0)] + lane_index();
      UPSWEEP_UNROLL
      for (int row = 0; row < items; ++row)
        shared.tile().store(first + row * warp_size, entries[row]);
      return;
    }
    if (!keeps_order && !is_crowded) {
      UPSWEEP_UNROLL
      for (int row = 0; row < items; ++row) {
        shared.tile().store(atomic_add(next_slot + digit_of(row), 1u), entries[row]);
      }
      return;
    }

    UPSWEEP_UNROLL
    for (int row = 0; row < items; ++row) {
      const u32 digit = digit_of(row);
      const bool by_ballots = row % Tuning::ballot_every == 0 || is_crowded;
      u32 peers;
      if (by_ballots) {
        peers = row == 0 ? first_peers : peers_by_ballots(digit);
      } else {
        atomic_or(peer_masks + digit, 1u << lane_index());
        sync_warp();
        peers = peer_masks[digit];
      }

      const u32 slot = next_slot[digit] + count_ones(peers & lower_lanes());
      const bool is_last_peer = peers >> lane_index() == 1;
      sync_warp();
      if (is_last_peer) next_slot[digit] = slot + 1;
      if (is_last_peer & !by_ballots) peer_masks[digit] = 0;
      sync_warp();
      shared.tile().store(slot, entries[row]);
    }
  }

  UPSWEEP_FN bool rows_share_digit() const {
    const u32 four_times = digit_of(0) * 0x01010101;
    u32 differences = 0;
    UPSWEEP_UNROLL
    for (int row = 0; row < items; row += 4) {
      differences |= (packed_digits[row / 4] ^ four_times) << 8 * greater(0, row + 4 - items);
    }
    return differences == 0;
  }

  // Whether the warp holds no padding, and its first and last entries agree in `part`.
  template <class Part> UPSWEEP_FN bool warp_ends_agree(Part part) const {
    const Word first = shuffle(entries[0].word, 0);
    const Word last = shuffle(entries[items - 1].word, warp_size - 1);
    return count == tile_size && part(first) == part(last);
  }

  // Writes each entry of the tile to `destination(slot, word)`, adjacent slots side by side.
  template <class Sink, class Destination>
  UPSWEEP_FN void store_tile(const Sink& sink, Destination destination) const {
    const auto write = [&](int slot) {
      const auto entry = shared.tile().load(slot);
      sink.store(destination(slot, entry.word), entry);
    };
    if (count == tile_size) {
      const int first = thread_index();
      UPSWEEP_UNROLL
      for (int row = 0; row < items; ++row) write(first + row * threads);
    } else {
      UPSWEEP_NO_UNROLL
      for (int slot = thread_index(); slot < count; slot += threads) write(slot);
    }
  }

  // The same, but no `Group` of positions that fill a sector is divided between two stores. Rows
  // overlap, and each writes the groups that start in its first `stride` slots.
  template <int Group, class Sink, class Destination>
  UPSWEEP_FN void store_in_groups(const Sink& sink, Destination destination) const {
    if (Group == 1 || count < tile_size) return store_tile(sink, destination);
    constexpr int overlap = Group - 1, stride = warp_size - overlap, step = warps * stride;
    const int lane = lane_index(), first = warp_index() * stride + lane - overlap;
    UPSWEEP_UNROLL
    for (int offset = 0; offset < tile_size + overlap; offset += step) {
      const bool is_inside = (offset > 0 && offset + step <= tile_size) ||
                             static_cast<u32>(first + offset) < tile_size;
      const int slot = is_inside ? first + offset : 0;
      const auto entry = shared.tile().load(slot);
      const auto position = destination(slot, entry.word);
      if (is_inside & (lane - static_cast<u32>(position) % Group < stride))
        sink.store(position, entry);
    }
  }
};

} // namespace upsweep
