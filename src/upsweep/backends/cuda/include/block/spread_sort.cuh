// Bucket sort in shared memory, for a tile that is already sorted by its bits from `cut` up. It
// costs about as much as one radix pass.
//
// There are about as many bins (sort/bins.cuh) as entries, and entries go to their bins in any
// order. Each then finds its place by a rank sort within its bin. Equal keys compare by their
// original position, which makes the sort stable. For bare 32-bit keys in small bins, sorting
// networks replace the rank sort, in fewer instructions.
#pragma once

#include "../sort/bins.cuh"
#include "../warp/network.cuh"
#include "scan.cuh"

namespace upsweep {

template <class Tuning, class Order, class Payload> struct SpreadSort {
  using Word = typename Order::Word;
  static constexpr int threads = Tuning::threads, items = Tuning::spread_items;
  static constexpr int capacity = threads * items;
  static constexpr int bins_each = Tuning::bins_each, bins = threads * bins_each;
  static constexpr int usual_bin = 4; // few bins hold more
  static constexpr int batch = 4;     // rows whose waits overlap
  static constexpr bool has_payload = is_present<Payload>;
  // A thread's network takes `items` slots, in packs. Its seams reach so far to either side.
  static constexpr int width = 4, reach = items / 2 / width * width;
  static constexpr bool has_networks =
      !has_payload && sizeof(Word) == 4 && items % width == 0 && reach > 0;
  static constexpr int padding = has_networks ? items + reach : usual_bin;
  static_assert(capacity < 1 << 16);
  static_assert(bins_each % 8 == 4, "an odd number of 16-byte units avoids bank conflicts");

  using ByValue = BinsByValue<Order, bins>;
  using ByRun = BinsByRun<Order, bins, threads, items>;

  struct Shared {
    alignas(16) Word words[capacity + padding];              // by bin
    u16 origins[capacity + usual_bin];                       // by bin
    alignas(8) Payload payloads[has_payload ? capacity : 1]; // as they came
    // Once a bin is filled, its cursor is where the next starts. A zero precedes the first, and
    // threads with no entry left count into spare ones after the last, which saves a branch.
    alignas(16) u32 padded_cursors[4 + bins + warp_size];
    u32 comparisons, counted, has_large_bin;
    BlockScan<u32, threads> block;
    typename ByRun::Shared runs;

    UPSWEEP_FN u32* cursors() { return padded_cursors + 4; }
  };

  // Each returns false, having written nothing, if the keys cluster too much for its bins, or some
  // have none. A barrier must come between two calls.
  template <class Source, class Sink>
  UPSWEEP_FN static bool sort_by_value(Shared& shared, const Source& source, int count, int cut,
                                       const Sink& sink) {
    return sort_in(ByValue(source, count, cut), Tuning::even_limit, shared, source, count, sink);
  }
  template <class Source, class Sink>
  UPSWEEP_FN static bool sort_by_run(Shared& shared, const Source& source, int count, int cut,
                                     const Sink& sink) {
    return sort_in(ByRun(shared.runs, source, count, cut), Tuning::comparison_limit, shared, source,
                   count, sink);
  }

  // Gives up if entries would be compared with more than `limit` others each.
  template <class Bins, class Source, class Sink>
  UPSWEEP_FN static bool sort_in(const Bins& bin, int limit, Shared& shared, const Source& source,
                                 int count, const Sink& sink) {
    constexpr bool keeps_origins = has_payload || is_same<Bins, ByRun>;
    const int thread = thread_index(), remaining = count - thread;
    const auto own = has_networks ? source.from(thread).opaque_copy() : source.from(thread);
    Entry<Word, Payload> entries[items] = {};
    UPSWEEP_UNROLL
    for (int row = 0; row < items; ++row) {
      if (row * threads < remaining) entries[row] = own.load(row * threads);
    }
    const auto count_in = [&](const Bins& bin, int row, bool has_bin) {
      const u32 own_bin = bin.of(Order::rank(entries[row].word), row * threads + thread);
      return atomic_add(shared.cursors() + (has_bin ? own_bin : bins + lane_index()), 1u);
    };

    UPSWEEP_UNROLL
    for (int k = 0; k < bins_each; k += 4) write_pack<4>(own_cursors(shared) + k, {});
    if (thread == 0) shared.cursors()[-1] = shared.comparisons = shared.has_large_bin = 0;
    // The last bins are compared with these, which nothing sorts after.
    if (thread < padding) shared.words[count + thread] = Order::ones;
    if (has_payload && thread < usual_bin) shared.origins[count + thread] = 0xffff;
    sync_block();

    each_batch(count, remaining, [&](int first, int end, auto is_real) {
      UPSWEEP_UNROLL
      for (int row = first; row < end; ++row) {
        count_in(bin, row, is_real(row) & bin.holds(Order::rank(entries[row].word)));
        if constexpr (has_payload) shared.payloads[row * threads + thread] = entries[row].payload;
      }
    });
    sync_block();

    counts_to_starts(shared);
    sync_block();
    if (shared.comparisons > limit * count || shared.counted < count) return false;

    const Bins same_bin = bin.opaque_copy();
    each_batch(count, remaining, [&](int first, int end, auto is_real) {
      u32 slots[batch];
      UPSWEEP_UNROLL
      for (int row = first; row < end; ++row)
        slots[row - first] = count_in(same_bin, row, is_real(row));
      UPSWEEP_UNROLL
      for (int row = first; row < end; ++row) {
        if (!is_real(row)) continue;
        shared.words[slots[row - first]] = entries[row].word;
        if constexpr (keeps_origins) shared.origins[slots[row - first]] = row * threads + thread;
      }
    });
    sync_block();

    if constexpr (has_networks && is_same<Bins, ByValue>) {
      if (!shared.has_large_bin) {
        sort_by_networks(shared, count, sink);
        return true;
      }
    }
    for (int slot = thread; slot < count; slot += threads) {
      Entry<Word, Payload> entry{shared.words[slot]};
      const u32 origin = keeps_origins ? shared.origins[slot] : slot;
      if constexpr (has_payload) entry.payload = shared.payloads[origin];
      const Word rank = Order::rank(entry.word);
      sink.store(place_of(shared, rank, has_payload ? origin : slot, bin.of(rank, origin)), entry);
    }
    return true;
  }

  // `visit` takes a range of rows, and a test of whether this thread has an entry in one. Where
  // networks leave registers to spare, full batches get code without the test.
  template <class Visit> UPSWEEP_FN static void each_batch(int count, int remaining, Visit visit) {
    UPSWEEP_UNROLL
    for (int first = 0; first < items; first += batch) {
      const int end = lesser(first + batch, items);
      if (has_networks && end * threads <= count) {
        visit(first, end, [](int) { return true; });
      } else {
        if (first * threads >= count) return;
        visit(first, end, [=](int row) { return row * threads < remaining; });
      }
    }
  }

  UPSWEEP_FN static u32* own_cursors(Shared& shared) {
    return shared.cursors() + thread_index() * bins_each;
  }

  UPSWEEP_FN static void counts_to_starts(Shared& shared) {
    u32 total = 0, comparisons = 0, largest = 0;
    UPSWEEP_UNROLL
    for (int k = 0; k < bins_each; k += 4) {
      for (const u32 size : read_pack<4>(own_cursors(shared) + k).items) {
        total += size;
        comparisons += size * size;
        largest = greater(largest, size);
      }
    }
    // Most threads have too few to matter, and spare the counter.
    if (comparisons > 8 * bins_each) atomic_add(&shared.comparisons, comparisons);
    if (has_networks && largest > reach + 1) atomic_or(&shared.has_large_bin, 1u);

    u32 end = shared.block.exclusive_sum(total);
    UPSWEEP_UNROLL
    for (int k = 0; k < bins_each; k += 4) {
      auto pack = read_pack<4>(own_cursors(shared) + k);
      for (u32& cursor : pack.items) {
        end += cursor;
        cursor = end - cursor;
      }
      write_pack(own_cursors(shared) + k, pack);
    }
    if (thread_index() == threads - 1) shared.counted = end;
  }

  // Each thread sorts its slots, and then merges its last few with the next thread's first. No bin
  // has more than that many on one side of the seam.
  template <class Sink>
  UPSWEEP_FN static void sort_by_networks(Shared& shared, int count, const Sink& sink) {
    constexpr int half = 2 * pack_within<u8>(reach - 1), kept = items - reach;
    Word* const own = shared.words + thread_index() * items;
    const bool has_slots = thread_index() * items < count;
    Network<items> range{};
    if (has_slots) {
      read_words<items>(range.words, own);
      range.template sort_in_lanes<1>(items);
      write_words<kept>(own, range.words);
    }
    sync_block();
    if (has_slots) {
      // Zeros in front make the first run's length a power of two.
      Network<half + reach> seam{};
      UPSWEEP_UNROLL
      for (int k = 0; k < reach; ++k) seam.words[half - reach + k] = range.words[kept + k];
      read_words<reach>(seam.words + half, own + items);
      seam.template merge_odd_even<half, half>();
      write_words<2 * reach>(own + kept, seam.words + half - reach);
    }
    sync_block();
    const int thread = thread_index(), remaining = count - thread;
    each_batch(count, remaining, [&](int first, int end, auto is_real) {
      UPSWEEP_UNROLL
      for (int row = first; row < end; ++row) {
        const Entry<Word, Payload> entry{shared.words[row * threads + thread]};
        if (is_real(row)) from(sink, thread).store(row * threads, entry);
      }
    });
  }

  template <int N> UPSWEEP_FN static void read_words(Word* registers, const Word* slots) {
    UPSWEEP_UNROLL
    for (int k = 0; k < N; ++k)
      registers[k] = read_pack<width>(slots + k - k % width).items[k % width];
  }
  template <int N> UPSWEEP_FN static void write_words(Word* slots, const Word* registers) {
    UPSWEEP_UNROLL
    for (int k = 0; k < N; k += width) {
      Pack<Word, width> pack;
      UPSWEEP_UNROLL
      for (int j = 0; j < width; ++j) pack.items[j] = registers[k + j];
      write_pack(slots + k, pack);
    }
  }

  // Any order will do among equal keys with no payload, so their slot serves as their origin.
  UPSWEEP_FN static u32 place_of(Shared& shared, Word rank, u32 origin, u32 bin) {
    const u32* const cursor = shared.cursors() + bin;
    const int begin = cursor[-1], size = cursor[0] - begin;
    const Word* const words = shared.words + begin;
    const auto precedes = [&](int k) {
      const u32 other_origin = has_payload ? (shared.origins + begin)[k] : begin + k;
      return pair_less(Order::rank(words[k]), other_origin, rank, origin);
    };

    // What lies past the bin's end is greater, so it does no harm to compare with a few too many.
    u32 place = begin;
    const auto compare_from = [&](int first) {
      UPSWEEP_UNROLL
      for (int k = 0; k < usual_bin; ++k) place += precedes(first + k);
    };
    compare_from(0);
    UPSWEEP_NO_UNROLL
    for (int first = usual_bin; first < size; first += usual_bin) compare_from(first);
    return place;
  }
};

} // namespace upsweep
