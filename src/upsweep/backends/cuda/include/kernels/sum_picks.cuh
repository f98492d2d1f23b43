// Each row of the result is the float sum (sum/order.cuh) of the few rows that it picks.
//
// A thread takes one pack of columns. It reads all its picks first, and then all their rows.
#pragma once

#include "../picks.cuh"
#include "../sum/serial.cuh"

namespace upsweep {

template <class Tuning, class Source, class Picks, class Out> struct SumPicks {
  static constexpr int width = Tuning::width, each = Tuning::each;
  static constexpr int leaves = 1 << log2_of(2 * each - 1);
  using Item = typename Source::Item;
  using Part = Pack<Item, width>;
  struct Shared {};

  Source source;
  Picks picks;
  Out out;
  i64 rows, columns;

  UPSWEEP_FN void run(Shared&) const {
    const auto [row, column] = RowPart::own<Tuning::threads, width>(columns);
    if (row >= rows) return;
    const auto own = load_packs<1, each, 1>(picks, row * each);

    // A branch around each load would serialise them, so a pick of no row reads the first.
    Pack<Part, leaves> parts;
    UPSWEEP_UNROLL
    for (int k = 0; k < each; ++k) {
      const auto pick = own.items[k];
      const Part part = load_pack<width>(source, greater(pick.first, 0ll) * columns + column);
      parts.items[k] = zero_unless(pick.first >= 0, weighted(part, pick));
    }
    UPSWEEP_UNROLL
    for (int k = each; k < leaves; ++k) parts.items[k] = no_items<Item, width>();
    store_pack(out, row * columns + column, pack_total(parts));
  }

  UPSWEEP_FN static Part zero_unless(bool is_kept, Part part) {
    UPSWEEP_UNROLL
    for (Item& item : part.items) item = is_kept ? item : Item{};
    return part;
  }
};

} // namespace upsweep
