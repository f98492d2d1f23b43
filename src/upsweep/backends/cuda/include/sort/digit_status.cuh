// The chained scan of Onesweep (Adinets and Merrill, "Onesweep: A Faster Least Significant Digit
// Radix Sort for GPUs", 2022), by which the tiles of a pass learn where each digit's entries go.
//
// A tile publishes its count of each digit. It then looks back over earlier tiles' counts until it
// meets an inclusive prefix. Thread d handles digit d.
//
// Invariants:
// - Blocks take tiles in order, so a tile waits only for tiles that are being worked on.
// - A status word holds a count and a two-bit phase. The phase advances from pass to pass, so the
//   previous pass's words read as unpublished, and nothing needs clearing in between.
#pragma once

#include "order.cuh"

namespace upsweep {

template <class Tuning> struct DigitStatus {
  using Offset = Unsigned<Tuning::offset_bytes>;
  static constexpr int phase_shift = 8 * sizeof(Offset) - 2;
  enum Stage { unpublished, own_count, running_count };

  i64 address; // of the first tile's words, which are zero before the first pass
  int pass;

  UPSWEEP_FN Offset phase(Stage stage) const { return (2 * pass + stage) & 3; }

  UPSWEEP_FN Offset* word(u32 tile) const {
    return global_pointer<Offset>(address) + static_cast<i64>(tile) * radix + thread_index();
  }

  UPSWEEP_FN void publish(u32 tile, Stage stage, Offset count) const {
    // The count of a stale pass (progress.cuh) could overflow into the phase.
    store_relaxed(word(tile), phase(stage) << phase_shift | count << 2 >> 2);
  }

  // How many entries of this thread's digit earlier tiles hold. Several tiles are read at once,
  // since new tiles start faster than one read returns.
  UPSWEEP_FN Offset look_back(u32 tile) const {
    Offset earlier = 0;
    for (int nearest = tile - 1;; nearest -= Tuning::look_back) {
      Offset words[Tuning::look_back];
      UPSWEEP_UNROLL
      for (int k = 0; k < Tuning::look_back; ++k) {
        words[k] = k <= nearest ? load_relaxed(word(nearest) - k * radix)
                                : phase(running_count) << phase_shift;
      }
      UPSWEEP_UNROLL
      for (int k = 0; k < Tuning::look_back; ++k) {
        while (words[k] >> phase_shift == phase(unpublished)) {
          pause();
          words[k] = load_relaxed(word(nearest) - k * radix);
        }
        earlier += words[k] << 2 >> 2;
        if (words[k] >> phase_shift == phase(running_count)) return earlier;
      }
    }
  }
};

} // namespace upsweep
