// Block-wide top-k by threshold filtering. The result is sorted.
//
// Of two equal words the earlier counts as greater, so there are no ties. The words are divided
// among teams of threads, and a threshold is taken from the teams' maxima:
//
// - For a small k, it is the k-th of about 2k maxima. Little more than k words pass, and they get a
//   rank sort.
// - For a large k, it is the median of 256 maxima of a sample. About 1.7k words pass, and they get
//   a sample sort, whose splitters are the greater maxima.
//
// If too few pass, or more than fit, the block draws new teams and a new sample at random. Whatever
// the words are, each such attempt is likely to succeed.
//
// Invariant: atomics and chance decide only how soon the result is found, not what it is.
#pragma once

#include "../sort/order.cuh"
#include "scan.cuh"

namespace upsweep {

// Zeros stand for none, and are less than any.
template <class Word> struct alignas(2 * sizeof(Word)) Candidate {
  u32 to_end; // from its rank to the end of the row
  Word word;

  UPSWEEP_FN bool operator<(const Candidate& other) const {
    return pair_less(word, to_end, other.word, other.to_end);
  }
};

// A source of candidates has a `size`, a `load` for positions below that, and a `load_any`, which
// gives none for others. Neither branches, so that a batch of loads waits only once.
template <class Tuning, class Word> struct BlockTopk {
  using Entry = Candidate<Word>;
  static constexpr int threads = Tuning::threads, batch = Tuning::items, held = Tuning::held;
  static constexpr int capacity = threads * held;
  static constexpr bool samples = held > 1;
  static constexpr int most_teams = lesser(threads, 256), buckets = most_teams / 2;
  // A sample has about so many of the k greatest, which is well short of `buckets`.
  static constexpr int sampled = 104;
  static constexpr int overrun = 4; // candidates that a bucket's rank sort reads at a time
  static_assert(!samples || most_teams == 256);
  static_assert(Tuning::most <= (samples ? capacity / most_teams * sampled : buckets));

  struct Buckets {
    u32 starts[buckets + 1];
    BlockScan<u32, threads> block;
    u8 of_slot[capacity];
  };
  struct Shared {
    Entry candidates[capacity + overrun];
    Entry maxima[most_teams]; // from the greatest
    u32 count, seed;
    Choose<samples, Buckets, Nothing> sort;
  };

  Shared& shared;
  u32 k;

  // Some thread calls `emit(place, candidate)` for each of the source's k greatest, or for all if
  // there are fewer. The source is not empty. A barrier must come between two calls.
  template <class Source, class Emit>
  UPSWEEP_FN void select(const Source& source, Emit emit) const {
    const u32 wanted = lesser(k, source.size);
    const u32 teams = samples || threads == warp_size ? most_teams : threads >> team_bits(2 * k);
    const u32 stride = samples ? divide_up<u32>(wanted, sampled) : 1;
    u32 count;
    for (bool is_first = true;; is_first = false) {
      const bool has_sampled = samples || !is_first;
      const u32 seed = is_first ? 0x9E3779B9 : shared.seed;
      const Entry maximum =
          has_sampled ? sampled_maximum(source, stride, teams, seed) : maximum_of(source);
      list_maxima(maximum, teams);
      count = lesser(teams, source.size);
      if (stride == 1 && count == source.size) break;
      if (const Ranked own = ranked(count); own.place < teams) shared.maxima[own.place] = own.entry;
      if (thread_index() == 0) shared.count = 0, shared.seed = clock_ticks();
      sync_block();

      // Unless it has sampled, a thread knows the maximum of the words that it would filter.
      const Entry threshold = greater(shared.maxima[(samples ? buckets : k) - 1], Entry{1, 0});
      if (has_sampled || !(maximum < threshold)) collect(source, threshold);
      sync_block();
      count = shared.count;
      if (wanted <= count && count <= capacity) break;
    }
    if constexpr (samples) {
      if (count > teams) return sample_sort(count, emit);
    }
    if (const Ranked own = ranked(count); own.place < k) emit(own.place, own.entry);
  }

  template <class Source, class Use> UPSWEEP_FN static void visit(const Source& source, Use use) {
    Entry loaded[batch];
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

  template <class Source> UPSWEEP_FN static Entry maximum_of(const Source& source) {
    Entry maximum{};
    visit(source, [&](const Entry& next) { maximum = greater(maximum, next); });
    return maximum;
  }

  // Of this thread's part of a stratified sample, which has one of each `stride` candidates. Each
  // run of `teams` strata is permuted, so that no pattern in the source can favour some teams.
  template <class Source>
  UPSWEEP_FN static Entry sampled_maximum(const Source& source, u32 stride, u32 teams, u32 seed) {
    constexpr int at_once = samples ? 4 : 2;
    const u32 strata = (divide_up(source.size, stride) + teams - 1) & -teams;
    Entry maximum{};
    UPSWEEP_NO_UNROLL
    for (u32 first = thread_index(); first < strata; first += at_once * threads) {
      UPSWEEP_UNROLL
      for (int j = 0; j < at_once; ++j) {
        const u32 i = first + j * threads;
        const u32 stratum = i ^ (hash((i & -teams) * (seed | 1)) & (teams - 1));
        const u32 position = stratum * stride + multiply_high(hash(stratum + seed), stride);
        maximum = greater(maximum, source.load_any(position));
      }
    }
    return maximum;
  }

  // MurmurHash3's finaliser. It keeps 0, and so the first run of strata stays in order.
  UPSWEEP_FN static u32 hash(u32 bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6B;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35;
    return bits ^ bits >> 16;
  }

  // How many adjacent lanes there can be for each of `count`, as a power of two.
  UPSWEEP_FN static int team_bits(u32 count) {
    return lesser(5, bit_length(threads - 1) - bit_length(count - 1));
  }

  // A team's threads lie far apart, so that sorted words are spread over all the teams.
  UPSWEEP_FN void list_maxima(Entry maximum, u32 teams) const {
    const int thread = thread_index();
    if (thread < teams) shared.maxima[thread] = {};
    shared.candidates[thread] = maximum;
    if (teams < threads) {
      sync_block();
      if (thread < teams) {
        for (int other = thread + teams; other < threads; other += teams) {
          maximum = greater(maximum, shared.candidates[other]);
        }
        shared.candidates[thread] = maximum;
      }
    }
    sync_block();
  }

  // Lists what reaches the threshold, as far as it fits, and counts it all.
  template <class Source>
  UPSWEEP_FN void collect(const Source& source, const Entry& threshold) const {
    visit(source, [&](const Entry& next) {
      if (next < threshold) return;
      const u32 slot = atomic_add(&shared.count, 1u);
      if (slot < capacity) shared.candidates[slot] = next;
    });
  }

  // A candidate and its place from the greatest. A thread that owns none has a place beyond any k.
  struct Ranked {
    Entry entry;
    u32 place;
  };

  // A rank sort of the first candidates, with some lanes for each.
  UPSWEEP_FN Ranked ranked(u32 count) const {
    const int bits = team_bits(count), team = 1 << bits;
    const u32 own = thread_index() >> bits, member = thread_index() & (team - 1);
    const Entry entry = shared.candidates[lesser(own, count - 1)];
    u32 place = 0, other = own < count ? member : count;
    UPSWEEP_NO_UNROLL
    for (; other + 7 * team < count; other += 8 * team) {
      UPSWEEP_UNROLL
      for (int j = 0; j < 8; ++j) place += entry < shared.candidates[other + j * team];
    }
    UPSWEEP_NO_UNROLL
    for (; other < count; other += team) place += entry < shared.candidates[other];
    for (int distance = 1; distance < team; distance *= 2) place += shuffle_down(place, distance);
    return {entry, own < count && member == 0 && entry.to_end ? place : ~0u};
  }

  template <class Emit> UPSWEEP_FN void sample_sort(u32 count, Emit emit) const {
    const int thread = thread_index();
    u32* const starts = shared.sort.starts;
    if (thread <= buckets) starts[thread] = 0;
    if (thread < overrun) shared.candidates[count + thread] = {};
    sync_block();

    // Each candidate finds its bucket, and takes a slot in it.
    Entry entries[held];
    u32 slots[held];
    UPSWEEP_UNROLL
    for (int j = 0; j < held; ++j) {
      if (thread + j * threads >= count) break;
      entries[j] = shared.candidates[thread + j * threads];
      u32 bucket = 0;
      UPSWEEP_UNROLL
      for (int step = buckets / 2; step > 0; step /= 2) {
        if (entries[j] < shared.maxima[bucket + step - 1]) bucket += step;
      }
      slots[j] = atomic_add(starts + bucket, 1u) << 8 | bucket;
    }
    sync_block();

    const u32 start = shared.sort.block.exclusive_sum(thread < buckets ? starts[thread] : 0);
    if (thread <= buckets) starts[thread] = start;
    sync_block();

    UPSWEEP_UNROLL
    for (int j = 0; j < held; ++j) {
      if (thread + j * threads >= count) break;
      const u32 bucket = slots[j] & 0xff, slot = starts[bucket] + (slots[j] >> 8);
      shared.candidates[slot] = entries[j];
      shared.sort.of_slot[slot] = bucket;
    }
    sync_block();

    // What lies past a bucket's end is less, so it does no harm to compare with a few too many.
    UPSWEEP_NO_UNROLL
    for (u32 slot = thread; slot < count; slot += threads) {
      const Entry entry = shared.candidates[slot];
      const u32 bucket = shared.sort.of_slot[slot], end = starts[bucket + 1];
      u32 place = starts[bucket];
      if (place >= k) return;
      UPSWEEP_NO_UNROLL
      for (u32 other = place; other < end; other += overrun) {
        UPSWEEP_UNROLL
        for (int j = 0; j < overrun; ++j) place += entry < shared.candidates[other + j];
      }
      if (place < k) emit(place, entry);
    }
  }
};

} // namespace upsweep
