// Finds needles among keys in no order, in one launch: it clears a hash table, fills it with the
// first position of each key, and probes it.
#pragma once

#include "../hash_table.cuh"
#include "../phases.cuh"
#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Keys, class Needles, class Out> struct Lookup {
  static constexpr int threads = Tuning::threads, items = Tuning::items;
  using Shared = Phases::Shared;
  using Slot = HashTable::Slot; // whose value is the complement of a position, or 0

  Keys keys;
  Needles needles;
  Out out;
  Length extent, length;
  HashTable hash_table;
  i64 counters_address;

  UPSWEEP_FN void run(Shared& shared) const {
    const i64 n = length.get();
    if (n == 0) return;
    Phases phases{*global_pointer<PhaseCounters>(counters_address), shared};
    phases.start();
    const auto clear = [&](int slot, int) { write_pack(&hash_table[slot], Pack<Slot, 1>{}); };
    phases.run(block_count(),
               for_each_below<threads>(hash_table.size(), [](int) { return 0; }, clear));
    const auto key_at = [&](int i) -> u64 { return keys.load(i).first; };
    phases.run(block_count(), for_each_below<threads>(extent.get(), key_at, [&](u32 i, u64 key) {
                 u32* const first =
                     &hash_table[hash_table.claim(key, [] { return false; }).slot].value;
                 if (load_relaxed(first) < ~i) global_max(first, ~i);
               }));
    phases.finish(block_count(), [&](u32 task) {
      constexpr i64 tile = threads * items;
      UPSWEEP_NO_UNROLL
      for (i64 i = task * tile + thread_index(); i < n; i += block_count() * tile) find(i, n);
    });
  }

  // The probes of a thread's needles are in flight together.
  UPSWEEP_FN void find(i64 first, i64 n) const {
    const auto sought = load_strided<items, threads>(needles, first, n);
    u32 slots[items];
    Slot seen[items];
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) slots[k] = hash_table.first(sought.items[k].first);
    for (u32 open = (1u << items) - 1; open;) {
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) {
        if (open >> k & 1) seen[k] = read_pack<1>(&hash_table[slots[k]]).items[0];
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < items; ++k) {
        const u64 key = sought.items[k].first;
        if (!seen[k].mark || seen[k].mark == HashTable::mark_of(key)) {
          open &= ~(1u << k);
        } else {
          slots[k] = hash_table.probing.next(slots[k], hash_table.probing.step(key));
        }
      }
    }
    UPSWEEP_UNROLL
    for (int k = 0; k < items; ++k) {
      if (first + k * threads < n) out.store(first + k * threads, {i32(~seen[k].value)});
    }
  }
};

} // namespace upsweep
