// Segmented reduction of rows with carry-out fix-up: reduces each run of rows with equal places,
// and writes the total at that place.
//
// The rows are cut into chunks by position, so every thread has the same work whatever the lengths
// of the runs. A thread walks down one pack of columns of one chunk, so a warp reads whole rows.
// A run within the chunk is finished there. That leaves two carries for each chunk: its parts of
// the incoming run and of the outgoing run. The next launch reduces the carries in the same way.
//
// Invariants:
// - The order of operations depends on the places alone.
// - A run that spans a whole chunk has its total in the first carry. The second has the same place
//   and no row, which keeps the places of a run adjacent.
#pragma once

#include "../operators.cuh"
#include "../view_packs.cuh"

namespace upsweep {

template <class Tuning, class Places, class Source, class Operator, class Init, class Out,
          class CarryPlaces, class Carries>
struct ReduceRows {
  static constexpr int chunk_size = Tuning::chunk, batch = Tuning::batch, width = Tuning::width;
  static_assert(batch % 2 == 0 && chunk_size % batch == 0, "a batch holds whole pairs of carries");
  using Part = PackOf<width, Source>;
  struct Shared {};

  Places places;
  Source source;
  Operator combine;
  Init init;
  Out out;
  CarryPlaces carry_places;
  Carries carries;
  Length length;
  i64 columns;

  UPSWEEP_FN void run(Shared&) const {
    const u64 own = static_cast<u64>(block_index()) * Tuning::threads + thread_index();
    const i64 chunk = own / (static_cast<u64>(columns) / width);
    const i64 begin = chunk * chunk_size, column = own * width - chunk * columns;
    if (begin >= length.capacity) return;
    const i64 rows = length.get();
    const auto place_of = [&](i64 row) { return u64(row) < rows ? places.load(row).first : -1; };

    i64 place = place_of(begin);
    const i64 incoming = place_of(begin - 1) == place ? place : -1;
    Part running{};
    bool is_running = false;
    UPSWEEP_NO_UNROLL
    for (i64 row = begin; row < begin + chunk_size; row += batch) {
      i64 at[batch + 1] = {place};
      UPSWEEP_UNROLL
      for (int k = 1; k <= batch; ++k) at[k] = place_of(row + k);
      place = at[batch];
      const auto has_row = [&](int k) {
        return at[k] >= 0 && !(Tuning::reads_carries && k % 2 && at[k] == at[k - 1]);
      };
      const auto is_last = [&](int k) { return at[k] >= 0 && at[k] != at[k + 1]; };

      // A branch around each load would serialise them, so a gap reads some other row again.
      int spare = -1;
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) spare = has_row(k) ? k : spare;
      if (spare < 0) continue;
      Part parts[batch];
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        parts[k] = load_pack<width>(source, (row + (has_row(k) ? k : spare)) * columns + column);
      }
      PackOf<width, Init> inits[batch]{};
      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (is_last(k)) inits[k] = load_pack<width>(init, at[k] * columns + column);
      }

      UPSWEEP_UNROLL
      for (int k = 0; k < batch; ++k) {
        if (has_row(k)) running = is_running ? combined(combine, running, parts[k]) : parts[k];
        is_running = at[k] >= 0 && !is_last(k);
        if (!is_last(k)) continue;
        if (at[k] == incoming) {
          store_pack(carries, 2 * chunk * columns + column, running);
        } else if constexpr (is_given<Init>) {
          store_pack(out, at[k] * columns + column, combined(combine, inits[k], running));
        } else {
          store_pack(out, at[k] * columns + column, running);
        }
      }
    }

    if (is_running)
      store_pack(carries, (2 * chunk + (place != incoming)) * columns + column, running);
    if (column == 0) {
      carry_places.store(2 * chunk, {incoming});
      carry_places.store(2 * chunk + 1, {is_running ? place : -1});
    }
  }
};

} // namespace upsweep
