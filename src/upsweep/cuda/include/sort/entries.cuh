// Where a sort's entries come from, rest between passes, and go.
#pragma once

#include "../pack.cuh"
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

// Entries as an array of words and an array of payloads. A `Stored` narrower than `Word` holds
// the distance from `base`.
template <class Word, class Payload, class Stored> struct Planes {
  using Item = Entry<Word, Payload>;
  Stored* words;
  Payload* payloads;
  Word base;

  UPSWEEP_FN Item load(i64 i) const {
    Item entry;
    entry.word = is_same<Stored, Word> ? words[i] : base + words[i];
    if constexpr (is_present<Payload>) entry.payload = read_pack<1>(payloads + i).items[0];
    return entry;
  }
  UPSWEEP_FN void store(i64 i, const Item& entry) const {
    words[i] = is_same<Stored, Word> ? entry.word : entry.word - base;
    if constexpr (is_present<Payload>) write_pack<1>(payloads + i, {entry.payload});
  }
};

// Memory for a pair of planes, which may be the output's own.
struct Room {
  i64 words_address;
  i64 payloads_address;
  i64 payload_stride; // the bytes that each position owns; a payload may need fewer

  template <class Stored, class Word, class Payload>
  UPSWEEP_FN Planes<Word, Payload, Stored> planes(Word base) const {
    return {global_pointer<Stored>(words_address), global_pointer<Payload>(payloads_address), base};
  }
};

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
