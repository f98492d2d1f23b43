// The entries of a radix sort, each an encoded key and its payload, and where they are stored: the
// input, the workspaces between passes, and the output.
#pragma once

#include "../pack.cuh"
#include "../prefetch.cuh"
#include "order.cuh"

namespace upsweep {

template <class Word, class Payload> struct Entry {
  Word word;
  Payload payload; // a value, a position, or Nothing
};

template <class Order, class Keys, class Values> struct SortInput {
  using Item = Entry<typename Order::Word, typename Values::Item>;
  Keys keys;
  Values values;

  UPSWEEP_FN Item load(i64 i) const { return {Order::encode(keys.load(i).first), values.load(i)}; }
};

template <class Order, class Keys, class Values> struct SortOutput {
  using Payload = typename Values::Item;
  Keys keys;
  Values values;

  template <class Item> UPSWEEP_FN void store(i64 i, const Item& entry) const {
    keys.store(i, record(Order::decode(entry.word)));
    values.store(i, entry.payload);
  }
};

// A key and payload that fit one store are interleaved. Each range that a pass writes begins and
// ends with a partial 32-byte sector, which is slow, and two arrays would double their number.
template <class Word, class Payload>
constexpr bool is_interleaved = is_present<Payload> && sizeof(Entry<Word, Payload>) <= 8;
template <class Word, class Payload>
constexpr bool is_planar = is_present<Payload> && !is_interleaved<Word, Payload>;

// Entries as a structure of arrays: a plane of words and a plane of payloads.
template <class Word, class Payload> struct Planes {
  using Item = Entry<Word, Payload>;
  using First = Choose<is_interleaved<Word, Payload>, Item, Word>;
  First* words;
  Payload* payloads;

  UPSWEEP_FN Planes from(i64 begin) const { return {words + begin, payloads + begin}; }
  // Makes the compiler keep the addresses, instead of computing them again under each condition.
  UPSWEEP_FN Planes opaque_copy() const {
    return {global_pointer<First>(reinterpret_cast<i64>(words)),
            global_pointer<Payload>(reinterpret_cast<i64>(payloads))};
  }

  UPSWEEP_FN Item load(i64 i) const {
    if constexpr (is_interleaved<Word, Payload>) {
      return read_pack<1>(words + i).items[0];
    } else if constexpr (is_planar<Word, Payload>) {
      return {words[i], read_pack<1>(payloads + i).items[0]};
    } else {
      return {words[i]};
    }
  }
  UPSWEEP_FN void store(i64 i, const Item& entry) const {
    if constexpr (is_interleaved<Word, Payload>) {
      write_pack<1>(words + i, {entry});
    } else {
      words[i] = entry.word;
      if constexpr (is_planar<Word, Payload>) write_pack<1>(payloads + i, {entry.payload});
    }
  }
};

// Memory for a pair of planes, which may be the output's own. A position may own more bytes of
// it than its word and payload need.
struct Workspace {
  i64 words_address, word_stride;
  i64 payloads_address, payload_stride;

  // Planes that start in the bytes of position `begin`.
  template <class Word, class Payload>
  UPSWEEP_FN Planes<Word, Payload> planes(i64 begin = 0) const {
    using First = typename Planes<Word, Payload>::First;
    return {global_pointer<First>(words_address + begin * word_stride),
            global_pointer<Payload>(payloads_address + begin * payload_stride)};
  }
};

// The input or output of a sort of 64-bit words, seen as 32-bit distances from a base.
template <class End> struct Narrowed {
  const End& end;
  u64 base;

  UPSWEEP_FN auto load(i64 i) const {
    const auto entry = end.load(i);
    return Entry<u32, decltype(entry.payload)>{static_cast<u32>(entry.word - base), entry.payload};
  }
  template <class Payload> UPSWEEP_FN void store(i64 i, const Entry<u32, Payload>& entry) const {
    end.store(i, Entry<u64, Payload>{base + entry.word, entry.payload});
  }
};

template <class Order, class Keys, class Values>
UPSWEEP_FN void prefetch(const SortInput<Order, Keys, Values>& input, i64 begin, int count) {
  prefetch(input.keys, begin, count);
  prefetch(input.values, begin, count);
}

template <class Word, class Payload>
UPSWEEP_FN void prefetch(const Planes<Word, Payload>& planes, i64 begin, int count) {
  prefetch_array(planes.words + begin, count);
  if constexpr (is_planar<Word, Payload>) prefetch_array(planes.payloads + begin, count);
}

template <class End> UPSWEEP_FN void prefetch(const Narrowed<End>& view, i64 begin, int count) {
  prefetch(view.end, begin, count);
}

// The part of a view from `begin` on.
template <class View> struct From {
  View view;
  i64 begin;

  UPSWEEP_FN auto load(i64 i) const { return view.load(begin + i); }
  template <class Item> UPSWEEP_FN void store(i64 i, const Item& item) const {
    view.store(begin + i, item);
  }
};
template <class View> UPSWEEP_FN From<View> from(const View& view, i64 begin) {
  return {view, begin};
}

} // namespace upsweep
