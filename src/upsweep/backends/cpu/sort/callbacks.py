"""Callbacks: how the kernel of `ties.py` reaches the types and views that it knows nothing of.

A callback is an array of words: a generated function, then its slots. The function takes that
array's address, that of some words, their number, and where to store what it makes of them.
"""

from array import array
from functools import cache

from upsweep.backends.cpu.codegen.emitter import WORD, Emitter, Slots
from upsweep.backends.cpu.codegen.views import bind_reader
from upsweep.backends.cpu.runtime import compiler
from upsweep.ir.access import View
from upsweep.ir.dtypes import INT64
from upsweep.ir.forms import Form


def word_loader(ranks: View, position_bits: int) -> "array[int]":
    """Stores as int64 the ranks at the positions in the low bits of the words."""
    return array("q", (_word_loading(ranks.form), *ranks.slots, (1 << position_bits) - 1))


def key_decoder(keys: Form) -> "array[int]":
    """Stores the keys that a form reads from dense words, in place if need be."""
    return array("q", (_key_decoding(keys),))


@cache
def _key_decoding(keys: Form) -> int:
    emitter = Emitter(parameters=4)
    _, words, count, out = emitter.arguments
    read = bind_reader(emitter, keys, Slots(lambda _: words))
    with emitter.independent_loop(0, count) as index:
        emitter.memory(keys.fields, out)[index] = read(index)
    emitter.returns(0)
    return compiler.from_module(emitter.module)


@cache
def _word_loading(ranks: Form) -> int:
    emitter = Emitter(parameters=4)
    callback, words, count, out = emitter.arguments
    slots = emitter.words_from(callback + 8)
    read = bind_reader(emitter, ranks, slots)
    mask = next(slots)
    with emitter.independent_loop(0, count) as index:
        position = emitter.builder.and_(*emitter.memory((INT64,), words)[index], mask.value)
        (rank,) = read(emitter.word(position))
        emitter.memory((INT64,), out)[index] = [emitter.builder.sext(rank, WORD)]
    emitter.returns(0)
    return compiler.from_module(emitter.module)
