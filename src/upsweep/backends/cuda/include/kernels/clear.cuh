// Zeroes the state of a look-back. By programmatic dependent launch, the kernel that needs the
// state starts and loads its tiles meanwhile.
//
// Invariant: it is not itself started early, so all that came before it is done and visible.
#pragma once

#include "../arch.cuh"

namespace upsweep {

template <class Tuning> struct Clear {
  struct Shared {};

  i64 address;
  i64 words;

  UPSWEEP_FN void run(Shared&) const {
    let_next_kernel_start();
    const int word = block_index() * Tuning::threads + thread_index();
    if (word < words) global_pointer<u64>(address)[word] = 0;
  }
};

} // namespace upsweep
