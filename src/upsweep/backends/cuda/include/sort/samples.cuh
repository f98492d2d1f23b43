// A stratified sample of a sort's keys in one block's registers, and what can be learnt from it.
// The whole block calls each function, and gets the same answer.
#pragma once

#include "../block/scan.cuh"
#include "few_keys.cuh"

namespace upsweep {

template <class Word, int Threads, int Items> struct Samples {
  static constexpr int capacity = Threads * Items, table_size = 2 * capacity;
  static constexpr int count_bits = 13;
  static_assert(capacity < 1 << count_bits);

  struct Extent {
    Word low, high, varying;
  };
  struct Matches {
    u32 pairs, most;
  };
  // With how many others a key agrees, above some bit.
  struct Runs {
    f32 typical, longest;
    UPSWEEP_FN bool are_within(f32 limit) const { return typical <= limit && longest <= 4 * limit; }
  };

  struct Shared {
    u32 table[table_size];
    Word common[warp_size], distinct[FewKeys::capacity];
    u32 distinct_count, attempt;
    BlockScan<Extent, Threads> extents;
    BlockScan<Matches, Threads> matches;
    BlockScan<u32, Threads> unequal;
  };

  Shared& shared;
  i64 n;
  Word words[Items];
  Word common; // a sample for each lane, the same in every warp

  template <class RankAt>
  UPSWEEP_FN Samples(Shared& shared, i64 n, u32 seed, RankAt rank_at) : shared(shared), n(n) {
    // All warps must take the same branches, so they use one read of keys that may be changing.
    if (warp_index() == 0)
      common = rank_at(position_of(lane_index() * (capacity / warp_size), seed));
    UPSWEEP_UNROLL
    for (int k = 0; k < Items; ++k) words[k] = rank_at(position_of(own_sample(k), seed));
    if (warp_index() == 0) shared.common[lane_index()] = common;
    sync_block();
    common = shared.common[lane_index()];
  }

  UPSWEEP_FN void rescale(const Scale& scale) {
    for (Word& word : words) word = scale.of(word);
    common = scale.of(common);
  }

  // Of the bits in `mask`. A barrier must come between two calls.
  UPSWEEP_FN Extent extent(Word mask = ~Word{0}) const {
    const auto merge = [](Extent a, Extent b) -> Extent {
      return {lesser(a.low, b.low), greater(a.high, b.high), Word(a.varying | b.varying)};
    };
    const Word first = shuffle(common, 0) & mask;
    Extent extent{first, first, 0};
    UPSWEEP_UNROLL
    for (int k = 0; k < Items; ++k) {
      const Word word = words[k] & mask;
      extent = merge(extent, {word, word, Word(word ^ first)});
    }
    return shared.extents.reduce(extent, merge);
  }

  // From the pairs of samples that agree. Underestimates, by as much as chance could explain.
  UPSWEEP_FN Runs runs_above(int low_bits) const {
    // Counting is slowest where most keys agree, which a ballot shows.
    const int agreeing = count_ones(ballot((common ^ shuffle(common, 0)) >> low_bits == 0));
    if (agreeing > warp_size / 2) return {f32(n), f32(n)};

    clear_table();
    const int samples = lesser<i64>(n, capacity);
    Matches matches{};
    UPSWEEP_UNROLL
    for (int k = 0; k < Items; ++k) {
      if (own_sample(k) >= samples) continue;
      const u32 earlier = insert(words[k] >> low_bits, k == 0 ? 3 : 1);
      matches = {matches.pairs + earlier, greater(matches.most, earlier)};
    }
    matches = shared.matches.reduce(matches, [](Matches a, Matches b) -> Matches {
      return {a.pairs + b.pairs, greater(a.most, b.most)};
    });

    const f32 keys_each = f32(n) / samples;
    return {greater(matches.pairs - 1.0f, 0.0f) * 2 / samples * keys_each,
            (matches.most - 4.0f) * keys_each};
  }

  // About how many samples differ from an earlier one that they agree with above `low_bits`.
  UPSWEEP_FN u32 unequal_in_runs(int low_bits) const {
    clear_table();
    u32 unequal = 0;
    UPSWEEP_UNROLL
    for (int k = 0; k < Items; ++k) {
      // A slot holds the fingerprints of a prefix and of its first key.
      const u64 hash = scramble(words[k] >> low_bits);
      const u32 own = static_cast<u32>(hash) >> count_bits << count_bits |
                      scramble(words[k]) >> (64 - count_bits) | 1;
      u32* const slot = shared.table + multiply_high(hash >> 32, table_size);
      const u32 found = atomic_compare_exchange(slot, 0u, own);
      unequal += found != own && (found ^ own) >> count_bits == 0;
    }
    return shared.unequal.reduce(unequal, Sum{});
  }

  // Lists the distinct keys among the threads' first, if they are few and a hash tells them apart.
  UPSWEEP_FN bool list_few(FewKeys& few) const {
    constexpr u32 attempts = 64;
    const int thread = thread_index(), lane = lane_index();
    // So few keys would repeat often among a warp's samples.
    const u32 peers = peers_by_ballots(scramble(common) >> 56);
    if (count_ones(ballot(count_ones(peers) > 1)) < warp_size * 3 / 8) return false;

    if (thread == 0) shared.distinct_count = 0, shared.attempt = attempts;
    clear_table();
    const u64 hash = scramble(words[0]);
    const u32 fingerprint = static_cast<u32>(hash >> 16) | 1;
    for (u32 slot = multiply_high(hash >> 32, table_size);; slot = (slot + 1) % table_size) {
      const u32 found = atomic_compare_exchange(shared.table + slot, 0u, fingerprint);
      if (found == 0) {
        const u32 index = atomic_add(&shared.distinct_count, 1u);
        if (index < FewKeys::capacity) shared.distinct[index] = words[0];
      }
      if (found == 0 || found == fingerprint) break;
    }
    sync_block();
    const int count = shared.distinct_count;
    if (count > FewKeys::capacity) return false;

    const Word key = shared.distinct[lane % count];
    const u32 listed = ballot(lane < count);
    const auto hash_of = [](u32 attempt) {
      return Scale{scramble(~attempt), scramble(attempt + 1) | 1};
    };
    for (u32 attempt = warp_index(); attempt < attempts; attempt += Threads / warp_size) {
      const u32 digit = hash_of(attempt).top_digit(key);
      u32 alike = listed;
      // Unrolled here, as in `peers_by_ballots`, it runs ptxas 13.0 out of predicates for sm_100.
      UPSWEEP_NO_UNROLL
      for (int bit = 0; bit < digit_bits; ++bit) alike &= lanes_sharing_bit(digit, 1u << bit);
      const bool collides = ballot(count_ones(alike) > 1);
      if (!collides && lane == 0) atomic_min(&shared.attempt, attempt);
    }
    sync_block();
    if (shared.attempt == attempts) return false;
    if (thread < count) few.ranks[thread] = key;
    if (thread == 0) few.count = count, few.hash = hash_of(shared.attempt);
    return true;
  }

  UPSWEEP_FN static u64 scramble(u64 bits) {
    bits *= 0x9E3779B97F4A7C15ull;
    return (bits ^ bits >> 32) * 0xD1B54A32D192ED03ull;
  }

  // The threads' first samples cover the whole input. They meet a bare table and may try three
  // slots, so a common prefix is counted wherever its keys lie.
  UPSWEEP_FN static int own_sample(int k) { return thread_index() * Items + k; }

  // One from each of `capacity` equal ranges, so no two samples are the same key. If there are
  // fewer keys than that, the surplus samples repeat the last.
  UPSWEEP_FN i64 position_of(int sample, u32 seed) const {
    if (n <= capacity) return lesser<i64>(sample, n - 1);
    const u32 stratum = n / capacity;
    return sample * n / capacity + multiply_high(scramble(u64{seed} << 32 | sample) >> 32, stratum);
  }

  UPSWEEP_FN void clear_table() const {
    for (int i = thread_index(); i < table_size; i += Threads) shared.table[i] = 0;
    sync_block();
  }

  // Returns how often the prefix was inserted before. A slot holds a fingerprint above its count.
  // A prefix whose slots are taken goes uncounted, which loses at most a fifth of them.
  UPSWEEP_FN u32 insert(u64 prefix, int probes) const {
    const u64 hash = scramble(prefix);
    const u32 fingerprint = static_cast<u32>(hash) >> count_bits << count_bits;
    UPSWEEP_UNROLL
    for (int probe = 0; probe < probes; ++probe) {
      u32* const slot = shared.table + multiply_high(hash >> (32 - 16 * probe), table_size);
      const u32 found = atomic_compare_exchange(slot, 0u, fingerprint | 1);
      if (found == 0) break;
      if ((found ^ fingerprint) >> count_bits == 0) return atomic_add(slot, 1u) - fingerprint;
    }
    return 0;
  }
};

} // namespace upsweep
