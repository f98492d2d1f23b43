"""The host's side of include/sort/entries.cuh: what a radix sort moves, and where it rests."""

from itertools import accumulate
from typing import TypeAlias

from upsweep.backends.cuda.codegen.source import (
    Operand,
    Wrapped,
    order_of,
    record_size,
    record_type,
)
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, slots_of
from upsweep.ir.access import View
from upsweep.ir.dtypes import UNSIGNED_OF_SIZE
from upsweep.ir.forms import Dense, Form

_WIDEST_CARRIED = 8

Slots: TypeAlias = tuple[int, ...]


class SortEntries:
    """Values either ride with their keys, or are fetched by position when they are written."""

    def __init__(
        self,
        keys: Form,
        values: Form | None,
        values_are_computed: bool,
        descending: bool,
        out_keys: Form | None,
        out_values: Form | None,
        offset_size: int,
    ) -> None:
        self._keys = keys
        (key,) = keys.fields
        carried = values.fields if values else ()
        self.key_size, self.offset_size = key.itemsize, offset_size
        self._fetches_values = values_are_computed or record_size(carried) > _WIDEST_CARRIED
        if self._fetches_values:
            carried = (UNSIGNED_OF_SIZE[offset_size],)
        self._payload_type = record_type(carried) if carried else "Nothing"
        self._payload_size = record_size(carried)
        self._entry_size = (max(4, self.key_size), -(-self._payload_size // 4) * 4)
        # The bytes for each position in the two planes.
        whole = record_size((key, *carried))
        self._plane_sizes = (whole, 0) if whole <= 8 else (self.key_size, self._payload_size)

        payload: Operand = values
        payload_out: Operand = out_values
        if self._fetches_values:
            position = (f"u{8 * offset_size}",)
            payload = Wrapped("Positions", position, ())
            payload_out = Wrapped("Fetched", position, (values, out_values))
        self._order = order_of(keys, descending, values)
        self._input = Wrapped("SortInput", self._order, (keys, payload))
        self._output = Wrapped("SortOutput", self._order, (out_keys, payload_out))

    def ends(
        self, keys: View, values: View | None, out_keys: View | None, out_values: View | None
    ) -> tuple[Slots, Slots]:
        """The slots of the input and of the output."""
        if self._fetches_values:
            return keys.slots, slots_of(out_keys) + slots_of(values) + slots_of(out_values)
        return keys.slots + slots_of(values), slots_of(out_keys) + slots_of(out_values)

    def rooms(
        self, queue: Queue, capacity: int, outputs: list[View | None], *other_sizes: int
    ) -> tuple[Slots, Slots, list[int], object]:
        """The slots of the scratch and the spare room, the other addresses, and their owner."""
        word_size, payload_size = self._plane_sizes
        lent_words, lent_payloads = _borrow(outputs, word_size), _borrow(outputs, payload_size)
        # A key of one digit goes straight to the output, and one of two digits rests only once.
        resting, resting_twice = capacity * (self.key_size > 1), capacity * (self.key_size > 2)
        sizes = (
            *other_sizes,
            resting * word_size,
            resting * payload_size,
            0 if lent_words else resting_twice * word_size,
            0 if lent_payloads else resting_twice * payload_size,
        )
        *offsets, total = accumulate((divide_up(size, 256) * 256 for size in sizes), initial=0)
        address, owner = queue.scratch(total)
        *others, words, payloads, own_words, own_payloads = (address + at for at in offsets)
        spare = lent_words or (own_words, word_size)
        spare_payloads = lent_payloads or (own_payloads, payload_size)
        return (words, word_size, payloads, payload_size), spare + spare_payloads, others, owner


def _borrow(outputs: list[View | None], size: int) -> tuple[int, int] | None:
    """Take an output with at least `size` bytes for each position: its address and item size."""
    for index, out in enumerate(outputs):
        if out and isinstance(out.form, Dense) and out.form.dtype.itemsize >= size:
            del outputs[index]
            return out.slots[0], out.form.dtype.itemsize
    return None
