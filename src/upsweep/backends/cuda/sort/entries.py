"""The host's side of include/sort/entries.cuh: what a radix sort moves, and its workspaces."""

from itertools import accumulate
from typing import TypeAlias

from upsweep.backends.cuda.codegen.source import Wrapped, order_of, record_size
from upsweep.backends.cuda.runtime.device import Device
from upsweep.backends.cuda.runtime.queue import Queue, divide_up, slots_of
from upsweep.backends.cuda.tuning import table_for
from upsweep.ir.access import View
from upsweep.ir.dtypes import UNSIGNED_OF_SIZE
from upsweep.ir.forms import Dense, Form

_WIDEST_CARRIED = 8

Slots: TypeAlias = tuple[int, ...]
SortViews: TypeAlias = tuple[View, View | None, View | None, View | None]
"""Keys, values, and their outputs."""
SortForms: TypeAlias = tuple[Form, Form | None, Form | None, Form | None]
EntryOptions: TypeAlias = tuple[Device, SortForms, bool, bool, bool]
"""The arguments of `SortEntries`."""


class SortEntries:
    """Values move with their keys as the payload, or are fetched by position at the end."""

    def __init__(
        self, device: Device, forms: SortForms, descending: bool, are_computed: bool, is_wide: bool
    ) -> None:
        """The values `are_computed` if they read no memory. `is_wide` asks for 64-bit offsets."""
        keys, values, out_keys, out_values = forms
        self._device, self._table, self._keys = device, table_for(device.architecture), keys
        offset_size = 8 if is_wide else 4
        (key,) = keys.fields
        carried = values.fields if values else ()
        self.key_size, self.offset_size = key.itemsize, offset_size
        self._fetches_values = are_computed or record_size(carried) > _WIDEST_CARRIED
        if self._fetches_values:
            carried = (UNSIGNED_OF_SIZE[offset_size],)
        self._payload_size = record_size(carried)
        self._entry_size = (max(4, self.key_size), divide_up(self._payload_size, 4) * 4)
        # The bytes for each position in the two planes.
        whole = record_size((key, *carried))
        self._plane_sizes = (whole, 0) if whole <= 8 else (self.key_size, self._payload_size)

        payload: Form | Wrapped | None = values
        payload_out: Form | Wrapped | None = out_values
        if self._fetches_values:
            position = (f"u{8 * offset_size}",)
            payload = Wrapped("Positions", position, ())
            payload_out = Wrapped("Fetched", position, (values, out_values))
        self._order = order_of(keys, descending, values)
        self._input = Wrapped("SortInput", self._order, (keys, payload))
        self._output = Wrapped("SortOutput", self._order, (out_keys, payload_out))

    def input_and_output(self, views: SortViews) -> tuple[Slots, Slots]:
        keys, values, out_keys, out_values = views
        if self._fetches_values:
            return keys.slots, slots_of(out_keys) + slots_of(values) + slots_of(out_values)
        return keys.slots + slots_of(values), slots_of(out_keys) + slots_of(out_values)

    def workspaces(
        self, queue: Queue, capacity: int, outputs: list[View | None], *other_sizes: int
    ) -> tuple[Slots, Slots, list[int], object]:
        """The slots of both workspaces, the addresses of `other_sizes`, and the owner of all."""
        word_size, payload_size = self._plane_sizes
        borrowed_words = _borrow(outputs, word_size)
        borrowed_payloads = _borrow(outputs, payload_size)
        # A key of one digit goes straight to the output, and one of two needs one workspace.
        in_scratch, in_spare = capacity * (self.key_size > 1), capacity * (self.key_size > 2)
        sizes = (
            *other_sizes,
            in_scratch * word_size,
            in_scratch * payload_size,
            0 if borrowed_words else in_spare * word_size,
            0 if borrowed_payloads else in_spare * payload_size,
        )
        *offsets, total = accumulate((divide_up(size, 256) * 256 for size in sizes), initial=0)
        address, owner = queue.scratch(total)
        *others, words, payloads, own_words, own_payloads = (address + at for at in offsets)
        spare = borrowed_words or (own_words, word_size)
        spare_payloads = borrowed_payloads or (own_payloads, payload_size)
        return (words, word_size, payloads, payload_size), spare + spare_payloads, others, owner


def _borrow(outputs: list[View | None], size: int) -> tuple[int, int] | None:
    """Take an output with at least `size` bytes for each position: its address and item size."""
    for index, out in enumerate(outputs):
        if out and isinstance(out.form, Dense) and out.form.dtype.itemsize >= size:
            del outputs[index]
            return out.slots[0], out.form.dtype.itemsize
    return None
