// Reduces the items of each key with no sort, in one launch, if there are few distinct keys.
//
// A block takes a chunk, and numbers its keys. Each warp takes adjacent items, and keeps a total
// for each number in shared memory. The warps' totals are joined in order, and in a second phase so
// are the chunks'. So any operator will do, and how items are grouped depends only on the keys.
//
// Every block first meets the same sample of all the keys. If they are too many, the kernel thus
// nearly always ends before it has done any work.
#pragma once

#include "../block/dictionary.cuh"
#include "../group_totals.cuh"
#include "../partitions.cuh"
#include "../phases.cuh"
#include "../view_packs.cuh"
#include "../warp/by_number.cuh"

namespace upsweep {

template <class Tuning, class Keys, class Source, class Operator, class Identity, class OutKeys,
          class OutTotals, class Count>
struct FewGroups {
  static constexpr int threads = Tuning::threads, warps = threads / warp_size;
  static constexpr int items = Tuning::items, tile = items * warp_size, most = Tuning::most_keys;
  using Key = decltype(Keys::Item::first);
  using Item = typename Source::Item;
  using Totals = GroupTotals<Tuning, Key, Item>;

  struct Shared {
    Item totals[warps][most];
    Dictionary<Tuning, Key> dictionary;
    Phases::Shared phases;
    bool has_declined;
  };

  Keys keys;
  Source source;
  Operator combine;
  Identity identity;
  OutKeys out_keys;
  OutTotals out_totals;
  Count out_count;
  Length length;
  HashTable hash_table; // which is left zero
  i64 counters_address, list_address;

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 n = length.get();
    u32 meeting = 1;
    if (n > 0) meet_sample(shared, n, meeting);
    // The host may be waiting for the count, so it is stored as soon as it is known.
    if (is_first_warp()) {
      const bool declines = n > 0 && shared.dictionary.count > most;
      if (lane_index() == 0) shared.has_declined = declines;
      if (declines) decline(shared);
    }

    Phases phases{*global_pointer<PhaseCounters>(counters_address), shared.phases};
    const Totals all{hash_table, phases.all.own,
                     *global_pointer<typename Totals::List>(list_address)};
    phases.start();
    phases.run(n > 0 ? block_count() : 0, [&](u32 chunk) {
      if (shared.dictionary.count <= most) reduce_chunk(shared, chunk, n, meeting);
      if (shared.dictionary.count <= most) return publish(shared, all, chunk);
      if (thread_index() == 0) global_max(&all.count, most + 1u);
    });

    const u32 count = load_relaxed(&all.count), listed = count > most ? 0 : count;
    if (is_first_warp() && !shared.has_declined) {
      if (count > most) {
        decline(shared);
      } else if (lane_index() == 0) {
        out_count.store(0, {count});
      }
    }
    phases.finish(block_count(), [&](u32 task) {
      const u32 thread = task * threads + thread_index(), grid = block_count() * threads;
      for (u32 slot = thread; slot < Totals::columns; slot += grid) hash_table[slot].mark = 0;
      for (u32 i = warp_index() * block_count() + task; i < listed; i += grid / warp_size) {
        const Key key = all.list.keys[i];
        const Item total = all.total_of(i, block_count(), combine);
        const int rank = all.rank_of(key, listed);
        if (lane_index() > 0) continue;
        out_keys.store(rank, {key});
        out_totals.store(rank, total);
      }
    });
  }

  UPSWEEP_FN static bool is_first_warp() { return block_index() == 0 && warp_index() == 0; }

  // The range of the first keys spares the host from measuring one that is plainly wide.
  UPSWEEP_FN void decline(const Shared& shared) const {
    const Key key =
        shared.dictionary.keys[lane_index() % lesser<u32>(shared.dictionary.count, most)];
    const u64 low = warp_reduce(key, [](Key a, Key b) { return lesser(a, b); });
    const u64 high = warp_reduce(key, [](Key a, Key b) { return greater(a, b); });
    if (lane_index() == 0) out_count.store(0, {-1 - i64(lesser<u64>(high - low, 1ull << 62))});
  }

  UPSWEEP_FN void meet_sample(Shared& shared, i64 n, u32& meeting) const {
    Pack<Key, divide_up(2 * most, threads)> sample;
    u32 fraction = thread_index() * golden;
    UPSWEEP_UNROLL
    for (Key& key : sample.items) {
      key = keys.load(multiply_high_64(u64(fraction) << 32, n)).first;
      fraction += threads * golden;
    }
    auto& dictionary = shared.dictionary;
    dictionary.start_with(sample.items[0]);
    while (dictionary.meet(meeting++, sample, dictionary.find(sample, hash_table.probing.seed))) {
    }
  }

  UPSWEEP_FN void reduce_chunk(Shared& shared, u32 chunk, i64 n, u32& meeting) const {
    auto& dictionary = shared.dictionary;
    Item* const totals = shared.totals[warp_index()];
    const Item nothing = identity.load(0);
    for (int number = lane_index(); number < most; number += warp_size) totals[number] = nothing;
    sync_warp();

    const i64 share = divide_up<i64>(n, block_count() * warps * tile) * tile;
    i64 done = (chunk * warps + warp_index()) * share;
    const i64 end = lesser(done + share, n);
    Pack<Key, items> sought{};
    Pack<int, items> found;
    do {
      const int bits = 32 - leading_zeros(dictionary.count - 1);
      found = {};
      UPSWEEP_NO_UNROLL
      for (; done < end; done += tile) {
        const auto [own_keys, values] = load(done, end);
        sought = bit_cast<Pack<Key, items>>(own_keys);
        found = dictionary.find(sought, hash_table.probing.seed);
        if (dictionary.is_due(meeting, found)) break;
        const int size = lesser<i64>(end - done, tile);
        add_by_number<lesser(Tuning::together, items)>(totals, found, bits, values, size, combine);
      }
    } while (dictionary.meet(meeting++, sought, found));
  }

  struct Loaded {
    PackOf<items, Keys> keys;
    PackOf<items, Source> values;
  };

  UPSWEEP_FN Loaded load(i64 begin, i64 end) const {
    const i64 first = begin + lane_index();
    if (begin + tile <= end) {
      return {load_packs<1, items, warp_size>(keys, first),
              load_packs<1, items, warp_size>(source, first)};
    }
    return {load_strided<items, warp_size>(keys, first, end),
            load_strided<items, warp_size>(source, first, end)};
  }

  UPSWEEP_FN void publish(const Shared& shared, const Totals& all, u32 chunk) const {
    Item* const row = all.row(chunk);
    const Item nothing = identity.load(0);
    for (u32 slot = thread_index(); slot < Totals::columns; slot += threads) row[slot] = nothing;
    sync_block();
    UPSWEEP_NO_UNROLL
    for (u32 number = thread_index(); number < shared.dictionary.count; number += threads) {
      const u32 slot = all.column_of(shared.dictionary.keys[number]);
      Item total = shared.totals[0][number];
      for (int warp = 1; warp < warps; ++warp) total = combine(total, shared.totals[warp][number]);
      row[slot] = total;
    }
  }
};

} // namespace upsweep
