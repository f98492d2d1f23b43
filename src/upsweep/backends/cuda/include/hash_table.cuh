// Hash tables of integers, with open addressing and double hashing.
//
// The first probe is Fibonacci hashing, with which consecutive keys do not collide. The step comes
// from random multipliers, so no set of keys always makes probing long. No result depends on them.
#pragma once

#include "pack.cuh"

namespace upsweep {

struct Probing {
  i64 bits; // of a slot's number
  i64 seed; // two odd multipliers

  UPSWEEP_FN u32 hash(u64 key, u32 for_low, u32 for_high) const {
    return (opaque(key) * for_low + u32(key >> 32) * for_high) >> (32 - int(bits));
  }
  UPSWEEP_FN u32 first(u64 key) const { return hash(key, 0x9E3779B9, 0x85EBCA6B); }
  UPSWEEP_FN u32 step(u64 key) const { return hash(key, seed, seed >> 32) | 1; }
  UPSWEEP_FN u32 next(u32 slot, u32 step) const { return (slot + step) & ((1u << bits) - 1); }
};

// In global memory, and zero at first. The key 0 has one more slot, after the others.
struct HashTable {
  struct alignas(16) Slot {
    u64 mark;  // the key; 0 if the slot is free
    u32 value; // the user's own
  };
  struct Claim {
    u32 slot;
    bool is_new;
  };

  i64 address;
  Probing probing;

  UPSWEEP_FN Slot& operator[](u32 slot) const { return global_pointer<Slot>(address)[slot]; }
  UPSWEEP_FN u32 size() const { return (1u << probing.bits) + 1; }
  UPSWEEP_FN u32 first(u64 key) const { return key ? probing.first(key) : size() - 1; }
  UPSWEEP_FN static u64 mark_of(u64 key) { return key ? key : 1; }

  // The key's slot. If the table may fill up, `gives_up()` must then be true.
  template <class GivesUp> UPSWEEP_FN Claim claim(u64 key, GivesUp gives_up) const {
    for (u32 slot = first(key);; slot = probing.next(slot, probing.step(key))) {
      u64* const mark = &(*this)[slot].mark;
      u64 seen = load_relaxed(mark);
      if (!seen) seen = atomic_compare_exchange(mark, 0, mark_of(key));
      if (!seen || seen == mark_of(key) || gives_up()) return {slot, !seen};
    }
  }
};

} // namespace upsweep
