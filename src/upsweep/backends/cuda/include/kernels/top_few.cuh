// Top-k for a small k by threshold filtering, with a block for each row. The result is sorted.
//
// Of two equal words the earlier counts as greater, so there are no ties. The k-th greatest of any
// subset is then a threshold for the answer. The first threshold comes from the maxima of about 2k
// teams of threads, and lets little more than k words pass. Those get a rank sort. If more pass
// than the block has threads, the ones it holds give a higher threshold, and it tries again.
//
// A wide row comes with its group maxima (group_maxima.cuh). The block then selects twice: the k
// groups with the greatest maxima, and the k greatest words within those.
//
// Invariant: atomics decide only how soon the threshold rises, not what is found.
#pragma once

#include "../sort/order.cuh"
#include "../warp/exchange.cuh"

namespace upsweep {

template <class Tuning, class Words, class GroupMaxima, class Items, class Out> struct TopFew {
  using Word = Choose<(sizeof(Words::Item::first) > 4), u64, u32>;
  static constexpr int threads = Tuning::threads, batch = Tuning::items;

  // Zeros stand for none, and are less than any.
  struct alignas(2 * sizeof(Word)) Candidate {
    u32 to_end; // from its rank to the end of the row
    Word word;

    UPSWEEP_FN bool operator<(const Candidate& other) const {
      return pair_less(word, to_end, other.word, other.to_end);
    }
  };

  struct Shared {
    Candidate candidates[threads];
    u32 group_starts[is_given<GroupMaxima> ? threads / 2 : 1];
    Candidate threshold;
    u32 count;
  };

  // A candidate and its place from the greatest, in the thread that owns it.
  struct Ranked {
    Candidate candidate;
    u32 place;
  };

  // Sources of candidates. They load without a branch, so that a batch of loads waits only once.
  template <class View> struct Row {
    const View& view;
    i64 begin;
    u32 size;

    UPSWEEP_FN Candidate load(u32 rank) const {
      return {size - rank, view.load(begin + rank).first};
    }
    UPSWEEP_FN Candidate load_any(u32 rank) const {
      const Word word = load(lesser(rank, size - 1)).word;
      return rank < size ? Candidate{size - rank, word} : Candidate{};
    }
  };
  struct Groups {
    Row<Words> row;
    const u32* starts;
    u32 size, bits;

    UPSWEEP_FN Candidate load(u32 i) const { return load_any(i); }
    UPSWEEP_FN Candidate load_any(u32 i) const {
      const u32 rank = starts[lesser(i, size - 1) >> bits] + (i & ((1u << bits) - 1));
      return row.load_any(i < size ? rank : row.size);
    }
  };

  Words words;
  GroupMaxima maxima;
  Items items;
  Out out;
  i64 width, k, group_bits;

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 number = block_index();
    const Row<Words> row{words, number * width, static_cast<u32>(width)};
    Ranked own;
    if constexpr (is_given<GroupMaxima>) {
      const u32 bits = group_bits, groups = ((row.size - 1) >> bits) + 1;
      own = first_of(shared, Row<GroupMaxima>{maxima, number * groups, groups});
      if (own.place < k) shared.group_starts[own.place] = (groups - own.candidate.to_end) << bits;
      sync_block();
      own = first_of(shared, Groups{row, shared.group_starts, static_cast<u32>(k) << bits, bits});
    } else {
      own = first_of(shared, row);
    }
    if (own.place >= k) return;
    const i64 rank = width - own.candidate.to_end;
    out.store(number * k + own.place, join(items.load(row.begin + rank), record(rank)));
  }

  template <class Source> UPSWEEP_FN Ranked first_of(Shared& shared, const Source& source) const {
    Candidate maximum{};
    visit(source, [&](const Candidate& next) { maximum = greater(maximum, next); });
    u32 count = list_maxima(shared, maximum);
    // One loop, so that the ranking is compiled once.
    for (bool is_complete = source.size <= count;; is_complete = count <= threads) {
      const Ranked own = ranked(shared, lesser<u32>(count, threads));
      if (is_complete) return own;
      if (own.place == k - 1) shared.threshold = own.candidate;
      if (thread_index() == 0) shared.count = 0;
      sync_block();
      count = collect(shared, source, maximum);
    }
  }

  template <class Source, class Use> UPSWEEP_FN static void visit(const Source& source, Use use) {
    Candidate loaded[batch];
    u32 first = thread_index();
    UPSWEEP_NO_UNROLL
    for (; first + (batch - 1) * threads < source.size; first += batch * threads) {
      UPSWEEP_UNROLL
      for (int j = 0; j < batch; ++j) loaded[j] = source.load(first + j * threads);
      UPSWEEP_UNROLL
      for (int j = 0; j < batch; ++j) use(loaded[j]);
    }
    UPSWEEP_NO_UNROLL
    for (; first < source.size; first += batch / 2 * threads) {
      UPSWEEP_UNROLL
      for (int j = 0; j < batch / 2; ++j) loaded[j] = source.load_any(first + j * threads);
      UPSWEEP_UNROLL
      for (int j = 0; j < batch / 2; ++j) use(loaded[j]);
    }
  }

  // How many adjacent lanes there can be for each of `count`, as a power of two.
  UPSWEEP_FN static int team_bits(u32 count) {
    return lesser(5, bit_length(threads - 1) - bit_length(count - 1));
  }

  // A team's threads lie far apart, so that sorted words are spread over all the teams. If fewer
  // than k teams have a maximum, the threshold stays below every word.
  UPSWEEP_FN u32 list_maxima(Shared& shared, Candidate maximum) const {
    const int teams = threads > warp_size ? threads >> team_bits(2 * k) : threads;
    const int thread = thread_index();
    if (thread == 0) shared.threshold = {1, 0};
    shared.candidates[thread] = maximum;
    if (teams == threads) return teams;
    sync_block();
    if (thread >= teams) return teams;
    for (int other = thread + teams; other < threads; other += teams) {
      maximum = greater(maximum, shared.candidates[other]);
    }
    shared.candidates[thread] = maximum;
    return teams;
  }

  // Lists what reaches the threshold, as far as it fits, and says how many do.
  template <class Source>
  UPSWEEP_FN static u32 collect(Shared& shared, const Source& source, const Candidate& maximum) {
    const Candidate threshold = shared.threshold;
    if (!(maximum < threshold)) {
      visit(source, [&](const Candidate& next) {
        if (next < threshold) return;
        const u32 slot = atomic_add(&shared.count, 1u);
        if (slot < threads) shared.candidates[slot] = next;
      });
    }
    sync_block();
    return shared.count;
  }

  // Starts with a barrier. A thread that owns no candidate gets a place beyond any k.
  // Words that have changed since their maxima were taken can leave no candidate at all.
  UPSWEEP_FN static Ranked ranked(const Shared& shared, u32 count) {
    sync_block();
    const int bits = team_bits(greater(count, 1u)), team = 1 << bits;
    const u32 own = thread_index() >> bits, member = thread_index() & (team - 1);
    const Candidate candidate = shared.candidates[lesser(own, count - 1)];
    u32 place = 0, other = own < count ? member : count;
    UPSWEEP_NO_UNROLL
    for (; other + 7 * team < count; other += 8 * team) {
      UPSWEEP_UNROLL
      for (int j = 0; j < 8; ++j) place += candidate < shared.candidates[other + j * team];
    }
    UPSWEEP_NO_UNROLL
    for (; other < count; other += team) place += candidate < shared.candidates[other];
    for (int distance = 1; distance < team; distance *= 2) place += shuffle_down(place, distance);
    return {candidate, own < count && member == 0 && candidate.to_end ? place : ~0u};
  }
};

} // namespace upsweep
