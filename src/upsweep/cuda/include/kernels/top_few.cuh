// Finds the few greatest words of each row, and their order, with a block for each row.
//
// Of equal words the earlier is the greater, so no two tie. The k-th greatest of any k or more is
// then a floor for the answer. The first floor comes from the peaks of about 2k groups of threads,
// and lets little more than k words pass. Those are ranked by counting. Should more pass than the
// block has threads, the ones it holds give a higher floor, and it looks again.
//
// Invariant: atomics decide only how soon the floor rises, not what is found.
#pragma once

#include "../sort/order.cuh"
#include "../warp/exchange.cuh"

namespace upsweep {

template <class Tuning, class Words, class Values, class Out> struct TopFew {
  using Word = Choose<(sizeof(Words::Item::first) > 4), u64, u32>;
  static constexpr int threads = Tuning::threads, items = Tuning::items;

  struct alignas(2 * sizeof(Word)) Candidate {
    u32 from_end; // of the row
    Word word;

    UPSWEEP_FN bool operator<(const Candidate& other) const {
      return pair_less(word, from_end, other.word, other.from_end);
    }
  };

  struct Shared {
    Candidate candidates[threads];
    Candidate floor;
    u32 count;
  };

  // A candidate and its place from the greatest, in the thread that answers for it.
  struct Ranked {
    Candidate candidate;
    u32 place;
  };

  Words words;
  Values values;
  Out out;
  i64 width, k;

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 row = block_index(), last = row * width + width - 1;
    const Candidate peak = own_peak();
    u32 count = width;
    if (width <= threads) {
      shared.candidates[thread_index()] = peak;
    } else {
      count = list_peaks(shared, peak);
      do {
        raise_floor(shared, lesser<u32>(count, threads));
        count = collect(shared, peak);
      } while (count > threads);
    }

    Ranked own = ranked(shared, count);
    if constexpr (Tuning::by_position) {
      sync_block();
      if (own.place < k) shared.candidates[own.place] = {own.candidate.from_end, 0};
      own = ranked(shared, k);
    }
    if (own.place < k) out.store(row * k + own.place, values.load(last - own.candidate.from_end));
  }

  // Calls `use` for this thread's words, from the first.
  template <class Use> UPSWEEP_FN void visit(Use use) const {
    const i64 begin = block_index() * width;
    const int size = width;
    int column = thread_index();
    UPSWEEP_NO_UNROLL
    for (; column + (items - 1) * threads < size; column += items * threads) {
      Word loaded[items];
      UPSWEEP_UNROLL
      for (int j = 0; j < items; ++j) loaded[j] = words.load(begin + column + j * threads).first;
      UPSWEEP_UNROLL
      for (int j = 0; j < items; ++j) use({u32(size - 1 - column - j * threads), loaded[j]});
    }
    if (column >= size) return;
    Word loaded[items - 1];
    UPSWEEP_UNROLL
    for (int j = 0; j < items - 1; ++j) {
      loaded[j] = words.load(begin + lesser(column + j * threads, size - 1)).first;
    }
    UPSWEEP_UNROLL
    for (int j = 0; j < items - 1; ++j) {
      if (column + j * threads < size) use({u32(size - 1 - column - j * threads), loaded[j]});
    }
  }

  UPSWEEP_FN Candidate own_peak() const {
    Candidate peak{u32(width - 1 - thread_index()), 0};
    visit([&](const Candidate& next) {
      if (next.word > peak.word) peak = next;
    });
    return peak;
  }

  // How many adjacent lanes there can be for each of `count`: a power of two.
  UPSWEEP_FN static int team_bits(u32 count) {
    return lesser(5, bit_length(threads - 1) - bit_length(count - 1));
  }

  UPSWEEP_FN u32 list_peaks(Shared& shared, Candidate peak) const {
    const int bits = threads > warp_size ? team_bits(2 * k) : 0;
    for (int distance = 1; distance < 1 << bits; distance *= 2) {
      peak = greater(peak, shuffle_down(peak, distance));
    }
    if (thread_index() % (1 << bits) == 0) shared.candidates[thread_index() >> bits] = peak;
    return threads >> bits;
  }

  UPSWEEP_FN void raise_floor(Shared& shared, u32 count) const {
    const Ranked own = ranked(shared, count);
    if (own.place == k - 1) {
      shared.floor = own.candidate;
      shared.count = 0;
    }
    sync_block();
  }

  // Lists what reaches the floor, as far as there is room, and says how many do.
  UPSWEEP_FN u32 collect(Shared& shared, const Candidate& peak) const {
    const Candidate floor = shared.floor;
    if (!(peak < floor)) {
      visit([&](const Candidate& next) {
        if (next < floor) return;
        const u32 slot = atomic_add(&shared.count, 1u);
        if (slot < threads) shared.candidates[slot] = next;
      });
    }
    sync_block();
    return shared.count;
  }

  // Starts with a barrier. A thread that answers for no candidate gets a place beyond any k.
  UPSWEEP_FN static Ranked ranked(const Shared& shared, u32 count) {
    sync_block();
    const int bits = team_bits(count), team = 1 << bits;
    const u32 own = thread_index() >> bits, member = thread_index() & (team - 1);
    const Candidate candidate = shared.candidates[lesser(own, count - 1)];
    u32 place = 0;
    if (own < count) {
      for (u32 other = member; other < count; other += team) {
        place += candidate < shared.candidates[other];
      }
    }
    for (int distance = 1; distance < team; distance *= 2) place += shuffle_down(place, distance);
    return {candidate, own < count && member == 0 ? place : ~0u};
  }
};

} // namespace upsweep
