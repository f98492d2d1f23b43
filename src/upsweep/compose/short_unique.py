"""The distinct items or narrow rows of a short, plain array, by sorting and one scan.

At this size composing the views costs more than running them. So they are composed once for each
type, with placeholders for the addresses and the length, and a call only fills those in.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from upsweep.call.indexing import previous
from upsweep.call.operand import Shape
from upsweep.call.plain import Plain
from upsweep.call.positions import if_below
from upsweep.compose.counting import COUNT_FROM
from upsweep.compose.distinct import columns
from upsweep.compose.dynamic_output import count_in, should_shrink
from upsweep.compose.groups import key_equality
from upsweep.compose.order import Keys
from upsweep.expr import lambdas
from upsweep.expr.items import RecordType
from upsweep.expr.lambdas import fused
from upsweep.expr.values import Traced, cast
from upsweep.ir import access
from upsweep.ir.access import DENSE, POSITIONS, Length, View
from upsweep.ir.buffer import HOST, Buffer
from upsweep.ir.code import Function
from upsweep.ir.dtypes import INT32, INT64, DType
from upsweep.ir.errors import CaptureError
from upsweep.ir.forms import Form

GPU_SHORT_BELOW = 3 << 21
"""Below this, a GPU sorts in less time than the host takes to queue both methods of counting.py."""

GPU_SHORT_ROWS_BELOW = 1 << 18
"""Each word of a row takes a sort of its own, so the general method catches up sooner."""

SHRINK_FROM = 1 << 20
"""For fewer scalars, freeing the unused capacity is not worth a copy. For rows it always is."""

# `_KEYS` are the sorted items, or the rows as they came.
_LENGTH, _TOTAL, _ORDER, _KEYS, _FIRST_RESULT = range(2**62, 2**62 + 5)


class _ViewTemplate:
    """A view whose placeholders a call fills in."""

    __slots__ = ("_fixed", "_form", "_pick")

    def __init__(self, view: View) -> None:
        self._form, self._fixed = view.form, view.slots
        self._pick = [
            slot - _LENGTH if slot >= _LENGTH else i - len(view.slots)
            for i, slot in enumerate(view.slots)
        ]

    def filled(self, known: tuple[int, ...]) -> View:
        return View(self._form, tuple(map((known + self._fixed).__getitem__, self._pick)))


@dataclass(slots=True)
class _Steps:
    heads: _ViewTemplate
    combine: Function
    writer: _ViewTemplate


def short_unique(x: Plain, names: tuple[str, ...], equal_nan: bool) -> list[Any] | None:
    """The results with these names; None if `x` is long, or the call cannot wait."""
    backend, library, length = x.backend, x.library, x.length
    dtype, device, n = x.buffer.dtype, x.buffer.device, length.capacity
    shape, row = x.buffer.shape, x.buffer.shape[1:]
    if n >= (COUNT_FROM if device == HOST else GPU_SHORT_ROWS_BELOW if row else GPU_SHORT_BELOW):
        return None
    total, owner = library.scratch(8 + n * (8 + (8 if row else dtype.itemsize)), device)
    order, keys = total + 8, total + 8 + 8 * n
    if row:
        order, keys = _sort_rows(x, order, keys), x.buffer.address
    else:
        backend.sort(x.view, POSITIONS, False, _array(dtype, keys), _array(INT64, order), length)

    steps = _steps(dtype, row, names, equal_nan)
    results = [
        library.empty(shape, dtype, device)
        if name == "values"
        else library.empty((n,), INT64, device)
        for name in names
    ]
    try:
        readback = gpu.readback() if (gpu := backend.gpu) else None
    except CaptureError:
        return None
    known = (n, readback.address if readback else total, order, keys, *[r.address for r in results])
    heads, writer = steps.heads.filled(known), steps.writer.filled(known)
    backend.scan(heads, steps.combine, None, False, writer, length)
    if readback:
        count = count_in(readback)
    else:
        count = backend.read(Buffer(total, (), (), INT64, device, owner))
    backend.raise_errors()
    if should_shrink(count, n, always=bool(row), min_capacity=SHRINK_FROM):
        return (_shrunk_rows if row else _shrunk)(x, names, results, count)
    shortened = getattr(library, "shortened", _sliced)
    return [
        result.owner if name == "inverse_indices" or count == n else shortened(result.owner, count)
        for name, result in zip(names, results, strict=True)
    ]


def _sliced(made: Any, count: int) -> object:
    return made[:count]


def _sort_rows(x: Plain, order: int, spare: int) -> int:
    """Sorts by each word in turn. Returns which of the two addresses then holds the order."""
    so_far = POSITIONS
    for word in _words(x.buffer.dtype, x.buffer.shape[1]):
        keys = word.filled((x.length.capacity, 0, order, x.buffer.address))
        order, spare = spare, order
        moved, so_far = so_far, _array(INT64, order)
        x.backend.sort(keys, moved, False, None, so_far, x.length)
    return order


@cache
def _words(dtype: DType, width: int) -> list[_ViewTemplate]:
    """The words of a row, least significant first. All but the first follow the order so far."""
    rows = access.zipped(*columns(_array(dtype, _KEYS), width))
    first, *later = reversed(Keys(rows, (dtype,) * width, (False,) * width).each_word())
    later = [access.gathered(word, _order()) for word in later]
    return [_ViewTemplate(word) for word in (first, *later)]


def _shrunk(x: Plain, names: tuple[str, ...], results: list[Buffer], count: int) -> list[Any]:
    """Copies of the true length. The device is idle meanwhile, so the views are cached."""
    places, form = _group_results(x.buffer.dtype, names)
    sources, targets, exact = [], [], results.copy()
    for place in places:
        exact[place] = x.library.empty((count,), results[place].dtype, x.buffer.device)
        sources.append(results[place].address)
        targets.append(exact[place].address)
    x.backend.transform(View(form, tuple(sources)), View(form, tuple(targets)), Length(count))
    return [result.owner for result in exact]


def _shrunk_rows(x: Plain, names: tuple[str, ...], results: list[Buffer], count: int) -> list[Any]:
    """The values, which come first, are longer than the other results, so each is copied alone."""
    dtype, width = x.buffer.dtype, x.buffer.shape[1]
    writer, values = x.new(dtype, (count, width))
    x.backend.transform(_array(dtype, results[0].address), writer, Length(count * width))
    if names[1:] in ((), ("inverse_indices",)):
        return [values, *(result.owner for result in results[1:])]
    return [values, *_shrunk(x, names[1:], results[1:], count)]


@cache
def _group_results(dtype: DType, names: tuple[str, ...]) -> tuple[list[int], Form]:
    """Which results have an item for each group, and their form side by side."""
    places = [place for place, name in enumerate(names) if name != "inverse_indices"]
    arrays = (_array(dtype if names[place] == "values" else INT64, 0) for place in places)
    return places, access.zipped(*arrays).form


@cache
def _steps(dtype: DType, row: Shape, names: tuple[str, ...], equal_nan: bool) -> _Steps:
    """The scan is of `(runs so far, start of the last)`, and its writer does all the rest."""
    keys, order = _array(dtype, _KEYS), _order()
    out = {
        name: _array(dtype if name == "values" else INT64, slot)
        for slot, name in enumerate(names, _FIRST_RESULT)
    }
    if row:
        keys = access.gathered(access.zipped(*columns(keys, *row)), order)
        out["values"] = access.zipped(*columns(out["values"], *row))
    equal = key_equality(RecordType(keys.form.fields, None) if row else dtype, equal_nan)
    heads = fused(_head_state, previous(keys), keys, POSITIONS, equal)
    fields = heads.form.fields

    def optional(name: str) -> View:
        return out.get(name, access.discarded((INT64,)))

    target = access.zipped(
        access.scattered(access.zipped(out["values"], optional("indices"))),
        access.scattered(optional("counts")),
        access.gathered(optional("inverse_indices"), order),
        access.scattered(_array(INT64, _TOTAL)),
    )
    after = access.gathered(keys, fused(lambda i, n: np.minimum(i + 1, n - 1), POSITIONS, _LENGTH))
    writer = lambdas.writer(_results, target, fields, keys, after, order, POSITIONS, _LENGTH, equal)
    combine = lambdas.operator(lambda a, b: (a[0] + b[0], np.maximum(a[1], b[1])), fields)
    return _Steps(_ViewTemplate(heads), combine, _ViewTemplate(writer))


def _order() -> View:
    return fused(if_below, _array(INT64, _ORDER), _LENGTH)


def _array(dtype: DType, address: int) -> View:
    return View(DENSE[dtype][False], (address,))


def _head_state(
    before: object, key: object, position: Traced, equal: Callable[..., Traced]
) -> object:
    is_head = (position == 0) | ~equal(before, key)
    return cast(is_head, INT32), cast(np.where(is_head, position, 0), INT32)


def _results(
    state: tuple[Traced, ...],
    key: object,
    after: object,
    origin: Traced,
    position: Traced,
    length: Traced,
    equal: Callable[..., Traced],
) -> object:
    runs, start = (cast(number, INT64) for number in state)
    is_last = position == length - 1
    ending = np.where(is_last | ~equal(key, after), runs - 1, -1)
    count, total = (ending, position + 1 - start), (np.where(is_last, 0, -1), runs)
    return (np.where(position == start, runs - 1, -1), key, origin), count, runs - 1, total
